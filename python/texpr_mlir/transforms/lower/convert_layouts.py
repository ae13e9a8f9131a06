"""Send a register tile through shared memory where a statement needs its elements in other threads.

                                %copy = texpr.let shared
    u(i, j) += t(j, i)    =>    copy(i, j) = t(i, j)
                                u(i, j) += copy(j, i)

A statement that names its instruction is left alone, and is refused if the layouts do not suit that.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import root_of, windows_over
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import is_register_tile, layout_of, set_layout
from texpr_mlir.dialect.ops import LetOp, Level, source_of
from texpr_mlir.dialect.structured import Structured, build_copy, structured_in
from texpr_mlir.dialect.traverse import clone_all
from texpr_mlir.layout.algebra import Axis
from texpr_mlir.targets.rules.fragments import disagreeing
from texpr_mlir.targets.rules.ranking import first_to_accept
from texpr_mlir.targets.rules.rule import via_of
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.tiles.tile_layouts import shared_layout


def convert_layouts(function: func.FuncOp) -> None:
    for statement in structured_in(function):
        for gather in statement.gathers:
            if _can_move(gather.base):
                _through_shared(gather, 0, statement)
        while via_of(statement.op) is None and (position := _misfit(statement)) is not None:
            _through_shared(statement.op, position, statement)
            statement = Structured.of(statement.op)


def _can_move(operand: ir.Value) -> bool:
    layout = layout_of(operand) if is_register_tile(operand) else None
    return layout is not None and layout.span(Axis.BLOCK) == 1


def _misfit(statement: Structured) -> int | None:
    """The input to move next, if no rule takes the statement as it is."""
    movable = [position for position, operand in enumerate(statement.inputs) if _can_move(operand)]
    if not movable or first_to_accept(statement)[0] is not None:
        return None
    return next((position for position in disagreeing(statement) if position in movable), movable[0])


def _through_shared(user: ir.OpView, position: int, statement: Structured) -> None:
    operand = user.operands[position]
    tile = root_of(operand)
    with before(statement.op):
        copy = build.let(tile.type.shape, tile.type.element_type, f"{buffer_name(tile)}_copy", Level.SHARED)
        build_copy(tile, copy)
        moved = {tile: copy}
        clone_all(windows_over(operand)[::-1], moved)
    user.operands[position] = moved[operand]
    if tile.type.rank:
        set_layout(source_of(copy, LetOp), shared_layout(source_of(copy, LetOp)))
