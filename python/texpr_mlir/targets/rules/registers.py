"""Carry out a statement on register tiles, when each thread holds all that its elements of the output need."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.analysis.contractions import dimensions_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, Level, defining_op, unsigned_literal_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.nvvm import lanes
from texpr_mlir.targets.nvvm.control import loop, when
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.pointers import Variable
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.nvvm.signless import integer, packed
from texpr_mlir.targets.rules import wgmma
from texpr_mlir.targets.rules.fragments import Fragment, Offset, crossing, decline_fragments, tile_positions
from texpr_mlir.targets.rules.rule import Declined, Rule

_PRODUCT_OPS = 2
_FEW_ELEMENTS = 64
_SKIPPED_ELEMENTS = 8  # For each test, that make up for a vote and a branch.


def decline_registers(statement: Structured) -> Declined | None:
    if declined := decline_fragments(statement):
        return declined
    return Declined("the terms of a reduction are in different threads") if crossing(statement) else None


def _copies(statement: Structured, elements: int) -> int:
    """How far to unroll the steps of a product of shared tiles, so that each one's loads overlap the one before.

    Threads that hold many elements are too few to hide each other's loads, so theirs is unrolled further.
    """
    depth, ops = statement.extents[statement.reduced[-1]], len(statement.body.operations) - 1
    if not isinstance(depth, int) or any(level_of(operand) is not Level.SHARED for operand in statement.inputs):
        return 0
    if dtype_of(statement.output.type).size_bytes > 4 or ops > _PRODUCT_OPS:  # The loads would cause spills.
        return 1
    return math.gcd(depth, 16 if elements > _FEW_ELEMENTS else 4)


def any_changes(statement: Structured, fragment: Fragment) -> ir.Value | None:
    """Whether a warp has a row to change. None if it is not worth asking.

    That is for `t(i, j) = c(i) ? ... : t(i, j)`, and for `t(i) max= c(i) ? ... : 0` of unsigned integers.
    """
    combiner, value = (statement.reduced and statement.combination) or (None, statement.yielded)
    choice = defining_op(value)
    if not isinstance(choice, ElemwiseOp) or choice.kind is not Kind.SELECT:
        return None
    places = dict(zip(statement.body.arguments, zip(statement.operands, statement.maps, strict=True), strict=True))
    test, _, otherwise = choice.operands
    if combiner is None:
        keeps = not statement.reduced and places.get(otherwise) == (statement.output, statement.maps[-1])
    else:
        keeps = combiner is Kind.MAX and dtype_of(value.type) is DType.U32 and unsigned_literal_of(otherwise) == 0
    if not keeps or len(statement.inputs) not in tile_positions(statement) or len(fragment.axes) < statement.rank:
        return None
    along = [fragment.axes.index(dimension) for dimension in dimensions_of(statement, test)]
    rows = list({tuple(offset[axis] for axis in along): offset for offset in fragment.offsets}.values())
    if statement.gathers or len(fragment.offsets) < _SKIPPED_ELEMENTS * len(rows) or not rows:
        return None
    with sharing():
        return lanes.any_of(reduce(arith.ori, fragment.values(rows, test)))


def _is_paired(statement: Structured) -> bool:
    """Whether `wgmma` may take the output as words. A loop then carries those, and need not pack them in each step."""
    is_narrow = dtype_of(statement.output.type) in (DType.F16, DType.BF16) and not statement.reduced
    leader = tile_positions(statement)[0]
    is_in_order = statement.maps[leader] == statement.maps[-1]
    return (
        is_narrow
        and is_in_order
        and all(wgmma.is_accumulator(statement.operands[n], statement.op) for n in (leader, -1))
    )


def _write_pairs(fragment: Fragment, offsets: Sequence[Offset], values: Sequence[ir.Value]) -> None:
    for place, *pair in zip(fragment.output_places(offsets[::2]), values[::2], values[1::2], strict=True):
        Variable(place.address(), integer(32)).set(packed(pair))


def _emit(statement: Structured, kernel: Kernel) -> None:
    fragment, extents = Fragment(statement, kernel), statement.extents
    with when(fragment.is_writer()), when(any_changes(statement, fragment)), ExitStack() as loops:
        for dimension in statement.reduced:
            if dimension not in fragment.axes:
                copies = _copies(statement, len(fragment.offsets)) if dimension == statement.reduced[-1] else 0
                fragment.reduced[dimension] = loops.enter_context(loop(0, kernel[extents[dimension]], copies=copies))
        if any(dimension in fragment.axes for dimension in statement.reduced):
            batches = [[offset] for offset in sorted(fragment.offsets)]
        else:  # The elements of a reduction's step share their loads.
            batches = [fragment.offsets] if statement.reduced else fragment.batches()
        with sharing():
            for batch in batches:
                (_write_pairs if _is_paired(statement) else Fragment.write)(fragment, batch, fragment.values(batch))


REGISTERS = Rule("registers", decline_registers, _emit)
