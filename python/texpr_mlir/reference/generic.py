"""Plan a `linalg.generic` on buffers as the loops that it stands for."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mlir import ir

from texpr_mlir.dialect import ops
from texpr_mlir.dialect.ops import Edge, Kind, defining_op
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.traverse import users_of
from texpr_mlir.dialect.types import is_buffer
from texpr_mlir.reference.faults import cannot_run
from texpr_mlir.reference.scalars import COMBINERS
from texpr_mlir.reference.steps import Read, Write

if TYPE_CHECKING:
    from texpr_mlir.reference.planner import Planner


@dataclass(frozen=True)
class _Update:
    """An output whose new value is its old one combined with `term`, by `ops` and nothing else."""

    combiner: Kind
    term: ir.Value
    ops: Sequence[ir.OpView]


def _update(old: ir.Value, new: ir.Value) -> _Update | None:
    chain: list[ops.ElemwiseOp] = []
    value = old
    while len(users := users_of(value)) == 1 and isinstance(users[0], ops.ElemwiseOp):
        chain.append(users[0])
        value = users[0].result
    kinds = [op.kind for op in chain]
    middle = len(chain) // 2
    if value != new or len(users) != 1 or not chain or kinds[middle] not in COMBINERS:
        return None
    if kinds not in ([kinds[middle]], [Kind.CAST, kinds[middle], Kind.CAST]):
        return None
    first, second = chain[middle].operands
    is_first = first == old or (middle > 0 and defining_op(first) == chain[0])
    return _Update(kinds[middle], second if is_first else first, chain)


def add_generic(planner: "Planner", op: ir.OpView) -> None:
    operands, block = list(op.operands), op.regions[0].blocks[0]
    maps = [list(attribute.value.results) for attribute in op.attributes["indexing_maps"]]
    if len(op.results) or not all(isinstance(e, ir.AffineDimExpr | ir.AffineConstantExpr) for m in maps for e in m):
        raise cannot_run(op, "a `linalg.generic` on tensors, or with a map that is not a projected permutation")
    *body, terminator = block.operations
    first_output = len(operands) - len(terminator.operands)
    outputs = dict(enumerate(terminator.operands, first_output))
    updates = {at: update for at, new in outputs.items() if (update := _update(block.arguments[at], new))}
    planner.summed |= {update.term for update in updates.values() if update.combiner is Kind.ADD}

    extents: dict[int, int] = {}
    for operand, expressions in zip(operands, maps, strict=True):
        for dimension, expression in enumerate(expressions):
            if isinstance(expression, ir.AffineDimExpr) and expression.position not in extents:
                extents[expression.position] = planner.extent(planner.slot(operand), dimension)
    written = [{e.position for e in maps[at] if isinstance(e, ir.AffineDimExpr)} for at in outputs]
    parallel = [loop for loop in sorted(extents) if all(loop in loops for loops in written)]

    with ExitStack() as stack:
        counters = stack.enter_context(planner.par([extents[loop] for loop in parallel]))
        indices = dict(zip(parallel, counters, strict=True))
        for loop in sorted(extents.keys() - indices.keys()):
            indices[loop] = stack.enter_context(planner.seq([planner.slot(0), extents[loop], planner.slot(1)]))

        def access(at: int) -> tuple[int, list[int], list[Edge]]:
            starts = [
                indices[e.position] if isinstance(e, ir.AffineDimExpr) else planner.slot(e.value) for e in maps[at]
            ]
            return planner.slot(operands[at]), starts, [Edge.INSIDE] * len(starts)

        for at, (operand, argument) in enumerate(zip(operands, block.arguments, strict=True)):
            if not is_buffer(operand):
                planner.define(argument, planner.slot(operand))
            elif at not in updates and users_of(argument):
                planner.read(Read(*access(at), place_of(op), planner.define(argument)))
        for inner in body:
            if inner.operation.name == "linalg.index":
                planner.define(inner.result, indices[inner.attributes["dim"].value])
            elif not any(inner in update.ops for update in updates.values()):
                planner.add_op(inner)
        for at, new in outputs.items():
            value, combiner = (updates[at].term, updates[at].combiner) if at in updates else (new, None)
            step = Write(*access(at), place_of(op), planner.slot(value), combiner)
            planner.write(step, converts=value.type != new.type)
