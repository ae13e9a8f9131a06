"""Deal the elements of a statement's output to the team's threads, neighbours to neighbours."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from mlir import ir

from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import is_register_tile
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.nvvm import memory
from texpr_mlir.targets.nvvm.control import loop
from texpr_mlir.targets.nvvm.indices import Int, delinearise
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.signless import register_type
from texpr_mlir.targets.rules.rule import Declined, Rule

_LOADS_IN_FLIGHT = 16


def _decline(statement: Structured) -> Declined | None:
    tile = next(filter(is_register_tile, statement.operands), None)
    return None if tile is None else Declined(f"`{buffer_name(tile)}` has its own layout over the threads")


def _emit(statement: Structured, kernel: Kernel) -> None:
    team, extents = kernel.team, [kernel[extent] for extent in statement.extents]
    assert team is not None
    output, axes = kernel[statement.output], statement.maps[-1]
    total = math.prod((extents[d] for d in axes), start=Int.of(1))

    def point_at(linear: Int) -> list[Int]:
        known = dict(zip(axes, delinearise(linear, [extents[d] for d in axes]), strict=True))
        return [known.get(dimension, Int.of(0)) for dimension in range(statement.rank)]

    def elements_at(point: Sequence[Int], old: ir.Value | None) -> list[ir.Value | None]:
        inputs = zip(statement.inputs, statement.maps, strict=False)
        return [*(memory.read(kernel[buffer], [point[d] for d in map_]) for buffer, map_ in inputs), old]

    def old_at(point: Sequence[Int]) -> ir.Value | None:
        return memory.read(output, [point[d] for d in axes]) if statement.reads_output or statement.reduced else None

    if total.constant and total.constant % team.threads == 0 and not statement.reduced:
        # All of a batch is loaded before any of it is stored, so that the loads overlap.
        batch = math.gcd(total.constant // team.threads, _LOADS_IN_FLIGHT)
        with loop(0, total // (team.threads * batch), rolled=True) as step:
            points = [point_at(team.thread + (step * batch + n) * team.threads) for n in range(batch)]
            for point, elements in [(point, elements_at(point, old_at(point))) for point in points]:
                memory.write(output, [point[d] for d in axes], kernel.evaluate(statement, elements, point))
        return
    with loop(team.thread, total, team.threads) as linear:
        point = point_at(linear)
        value = kernel.variable(register_type(dtype_of(statement.output.type)))
        if (old := old_at(point)) is not None:
            value.set(old)
        with ExitStack() as loops:
            for dimension in statement.reduced:
                point[dimension] = loops.enter_context(loop(0, extents[dimension]))
            value.set(kernel.evaluate(statement, elements_at(point, None if old is None else value.get()), point))
        memory.write(output, [point[d] for d in axes], value.get())


THREADS = Rule("threads", _decline, _emit)
