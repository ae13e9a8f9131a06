"""Carry out a statement that has a thread layout through a register tile with that layout.

                                                  %moved = texpr.let reg layout "dealt(8, 16, 4)"
    t = a[...]  {texpr.spread = "..."}     =>     moved = a[...]
                                                  t = moved

The layout's `lane` and `warp` factors are spread over threads, and each thread takes its `reg` factors itself. A layout
that is smaller than the statement is repeated in loops.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.attributes import choice_of, copy_choices
from texpr_mlir.dialect.layouts import layout_for, set_layout
from texpr_mlir.dialect.ops import LetOp, Level, Subscript, source_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import team_of
from texpr_mlir.dialect.structured import Structured, build_copy, build_part, structured_in
from texpr_mlir.targets.rules.cp_async import CP_ASYNC
from texpr_mlir.targets.rules.registers import REGISTERS
from texpr_mlir.transforms.edits.rewriting import at_end_of, before, seq_nest


def spread_statements(function: func.FuncOp) -> None:
    for statement in structured_in(function):
        if isinstance(text := choice_of(statement.op, "spread"), str):
            _spread(statement, text)


def _spread(statement: Structured, text: str) -> None:
    op, shape = statement.op, statement.output.type.shape
    layout = layout_for(text, statement.output, op)
    if (
        team_of(op) is None
        or len(layout.shape) != len(shape)
        or any(n % part for n, part in zip(shape, layout.shape, strict=True))
    ):
        raise error_at(op, f"a thread layout of shape {list(layout.shape)} does not divide this statement's {shape}")
    if (via := choice_of(op, "via")) == CP_ASYNC.name:  # It deals out its copies by the layout itself.
        return
    if via not in (None, REGISTERS.name):
        raise error_at(op, f"`{via}` has its own way to share the work, so it takes no thread layout")
    del op.attributes["texpr.spread"]
    looped = [axis for axis, extent in enumerate(shape) if extent > layout.shape[axis]]
    with before(op):
        block, counters = seq_nest([shape[axis] // layout.shape[axis] for axis in looped])
        with at_end_of(block):
            starts = [indices.mul(counter, layout.shape[axis]) for axis, counter in zip(looped, counters, strict=True)]
            cuts = {
                statement.maps[-1][axis]: Subscript(start, layout.shape[axis])
                for axis, start in zip(looped, starts, strict=True)
            }
            moved = build.let(layout.shape, statement.output.type.element_type, "moved", Level.REG)
            set_layout(source_of(moved, LetOp), layout)
            part = build_part(statement, cuts)
            if statement.reads_output:
                with ir.InsertionPoint(part.op):
                    build_copy(part.output, moved)
            part.op.operands[len(part.inputs)] = moved
            copy_choices(op, part.op)
            build_copy(moved, part.output)
    op.erase()
