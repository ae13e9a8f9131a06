"""Carry out a statement on register tiles, when each thread holds all that its elements of the output need."""

import math
from contextlib import ExitStack

from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.ops import Level
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.nvvm.control import loop, when
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.rules.fragments import Fragment, crossing, decline_fragments
from texpr_mlir.targets.rules.rule import Declined, Rule

_PRODUCT_OPS = 2
_FEW_ELEMENTS = 64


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


def _emit(statement: Structured, kernel: Kernel) -> None:
    fragment, extents = Fragment(statement, kernel), statement.extents
    with when(fragment.is_writer()), ExitStack() as loops:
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
                fragment.write(batch, fragment.values(batch))


REGISTERS = Rule("registers", decline_registers, _emit)
