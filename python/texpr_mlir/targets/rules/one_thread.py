"""Carry out a small statement in one thread, unrolled, with vector loads and stores where addresses are aligned."""

import itertools
import math

from texpr_mlir.dialect.scopes import team_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.nvvm import functions, memory, vectors
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.rules.points import Body
from texpr_mlir.targets.rules.rule import Declined, Rule
from texpr_mlir.targets.rules.threads import write_points

_MAX_POINTS = 64


def decline_size(statement: Structured) -> Declined | None:
    extents = statement.extents
    if not all(isinstance(extent, int) for extent in extents) or math.prod(extents) > _MAX_POINTS:
        return Declined(f"one thread takes literal extents, and at most {_MAX_POINTS} elements")
    if statement.reduced and statement.combination is None:
        return Declined("its terms must be combined in order")
    return None


def _decline(statement: Structured) -> Declined | None:
    return decline_size(statement) if team_of(statement.op) is None else Declined("a team carries it out")


def _emit(statement: Structured, kernel: Kernel) -> None:
    body, extents = kernel.once(statement.op, lambda: (Body(statement, kernel), statement.extents))
    boxes = list(itertools.product(*map(range, extents)))
    points = [[Int.of(index) for index in box] for box in boxes]
    with sharing():
        if not statement.reduced or statement.combination is None:
            write_points(statement, kernel, body, points)
            return
        (kind, term), dtype = statement.combination, dtype_of(statement.output.type)
        outputs = [tuple(box[dimension] for dimension in statement.maps[-1]) for box in boxes]
        places = {key: memory.place_of(kernel[statement.output], list(map(Int.of, key))) for key in outputs}
        totals = dict(zip(places, vectors.read_all(list(places.values())), strict=True))
        for key, value in zip(outputs, body.evaluate(term, points), strict=True):
            totals[key] = functions.apply(kind, [totals[key], value], dtype, dtype)
        vectors.write_all(list(places.values()), list(totals.values()))


VECTORS = Rule("vectors", _decline, _emit)
