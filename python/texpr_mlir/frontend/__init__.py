"""The text front end: `syntax` parses, `translate` resolves names and inlines, and `builder` types and emits."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mlir import ir

from texpr_mlir.dialect.native import new_context
from texpr_mlir.dialect.places import location_of
from texpr_mlir.dtypes import DType
from texpr_mlir.errors import CompileError, Place
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.syntax.lexer import too_deep
from texpr_mlir.frontend.syntax.parser import parse
from texpr_mlir.frontend.translate.entry import translate
from texpr_mlir.frontend.translate.program import Program
from texpr_mlir.frontend.wording import error

__all__ = ["parse_source"]

_VERSION = 1
_FRAMES_PER_LEVEL = 25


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
    text = text.removeprefix("\ufeff")
    start = Place(file, 1, 1)
    try:
        with _room_to_recurse(start):
            program = Program(parse(text, file), defines or {}, dtype or DType.F32)
            functions = program.entry_points(fn)
            if not functions:
                first = next(iter(program.functions.values()), None)
                raise error(first.place if first else start, "the file has no entry point", help="declare a `pub fn`")
            with new_context(), location_of(start):
                module = ir.Module.create()
                module.operation.attributes["texpr.version"] = ir.IntegerAttr.get(
                    ir.IntegerType.get_signless(64), _VERSION
                )
                with ir.InsertionPoint(module.body):
                    translate(program, functions, start)
            return module
    except CompileError as failure:
        raise CompileError(failure.diagnostics, {file: text}) from None


@contextmanager
def _room_to_recurse(start: Place) -> Iterator[None]:
    """Translation recurses through the tree. Limits are checked one by one, and only several together can run out."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(usual + limits.NESTING * _FRAMES_PER_LEVEL)
    try:
        yield
    except RecursionError:
        raise too_deep(start) from None
    finally:
        sys.setrecursionlimit(usual)
