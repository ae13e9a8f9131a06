"""The front end. `syntax` parses text and `python` records Python into one kind of tree; neither needs MLIR.

`translate` resolves the tree's names and inlines its calls, and `builder` types and emits.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError, Place

if TYPE_CHECKING:
    from mlir import ir

__all__ = ["parse_source"]


def parse_source(
    text: str,
    file: str,
    *,
    fn: str | None = None,
    defines: Mapping[str, str | int | float] | None = None,
    dtype: DType | None = None,
) -> ir.Module:
    """A module, in a new context, with a function for each entry point of the source, or for `fn` alone.

    `defines` are the values of `-D`, and `dtype` is the type of parameters and results that have none.
    """
    from texpr_mlir.frontend.modules import module_of, room_to_recurse
    from texpr_mlir.frontend.syntax.imports import parse_files

    text = text.removeprefix("\ufeff")
    start = Place(file, 1, 1)
    try:
        with room_to_recurse(start):
            *_, source = parse_files(text, file).values()
        return module_of(source, start, fn, defines, dtype)
    except CompileError as failure:
        raise CompileError(failure.diagnostics, failure.sources | {file: text}) from None
