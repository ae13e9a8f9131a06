"""Read and write the layout of a `texpr.let`."""

import functools

from mlir import ir

from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.ops import LetOp, Level
from texpr_mlir.dialect.places import error_at
from texpr_mlir.layout.algebra import Layout

_parse = functools.lru_cache(maxsize=256)(Layout.parse)


def layout_of(buffer: ir.Value) -> Layout | None:
    """The layout of the `let` behind a buffer, if it has one."""
    let = let_of(buffer)
    if let is None or let.layout_text is None:
        return None
    try:
        return _parse(let.layout_text.value)
    except ValueError as problem:
        raise error_at(let, f"this layout is not valid: {problem}") from None


def set_layout(let: LetOp, layout: Layout) -> None:
    let.layout_text = ir.StringAttr.get(str(layout))


def is_register_tile(buffer: ir.Value) -> bool:
    """Whether the buffer is spread over the registers of a team. Without a layout, each thread has all of it."""
    let = let_of(buffer)
    return let is not None and let.level is Level.REG and let.layout_text is not None
