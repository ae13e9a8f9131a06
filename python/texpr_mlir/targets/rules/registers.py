"""Carry out a statement on register tiles, when each thread holds all that its elements of the output need."""

from contextlib import ExitStack

from texpr_mlir.dialect.structured import Structured
from texpr_mlir.targets.nvvm.control import loop, when
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.rules.fragments import Fragment, crossing, decline_fragments
from texpr_mlir.targets.rules.rule import Declined, Rule


def decline_registers(statement: Structured) -> Declined | None:
    if declined := decline_fragments(statement):
        return declined
    return Declined("the terms of a reduction are in different threads") if crossing(statement) else None


def _emit(statement: Structured, kernel: Kernel) -> None:
    fragment, extents = Fragment(statement, kernel), statement.extents
    with when(fragment.is_writer()), ExitStack() as loops:
        for dimension in statement.reduced:
            if dimension not in fragment.axes:
                fragment.reduced[dimension] = loops.enter_context(loop(0, kernel[extents[dimension]]))
        if any(dimension in fragment.axes for dimension in statement.reduced):
            batches = [[offset] for offset in sorted(fragment.offsets)]
        else:  # The elements of a reduction's step share their loads.
            batches = [fragment.offsets] if statement.reduced else fragment.batches()
        with sharing():
            for batch in batches:
                fragment.write(batch, fragment.values(batch))


REGISTERS = Rule("registers", decline_registers, _emit)
