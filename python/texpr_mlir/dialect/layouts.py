"""Read and write the layout of a `texpr.let`."""

import functools

from mlir import ir

from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.ops import LetOp, Level
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import team_of, threads_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout.algebra import Layout
from texpr_mlir.layout.named import Tile, resolve

_resolve = functools.lru_cache(maxsize=256)(resolve)


def layout_for(text: str, buffer: ir.Value, op: ir.OpView) -> Layout:
    """What a user's layout means for a buffer like this one, in the team of `op`."""
    team, type_ = team_of(op), buffer.type
    if not type_.has_static_shape:
        raise error_at(op, "a layout needs extents that are known at build", help="fix the sizes with `-D`")
    try:
        return _resolve(text, Tile(tuple(type_.shape), dtype_of(type_).size_bytes, threads_of(team) if team else 1))
    except ValueError as problem:
        raise error_at(op, f"this layout is not valid: {problem}") from None


def layout_of(buffer: ir.Value) -> Layout | None:
    """The layout of the `let` behind a buffer, if it has one."""
    let = let_of(buffer)
    if let is None or let.layout_text is None:
        return None
    return layout_for(let.layout_text.value, let.result, let)


def set_layout(let: LetOp, layout: Layout) -> None:
    let.layout_text = ir.StringAttr.get(str(layout))


def is_register_tile(buffer: ir.Value) -> bool:
    """Whether the buffer is spread over the registers of a team. Without a layout, each thread has all of it."""
    let = let_of(buffer)
    return let is not None and let.level is Level.REG and let.layout_text is not None
