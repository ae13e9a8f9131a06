"""Make a module of a program's items, whether they were parsed from text or recorded from Python."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mlir import ir

from texpr_mlir.dialect.native import new_context
from texpr_mlir.dialect.places import location_of
from texpr_mlir.dtypes import DType
from texpr_mlir.errors import Place
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.syntax.lexer import too_deep
from texpr_mlir.frontend.translate.entry import translate
from texpr_mlir.frontend.translate.program import Define, Program
from texpr_mlir.frontend.wording import error

_VERSION = 1
_FRAMES_PER_LEVEL = 25


def module_of(
    items: Sequence[tree.Item], start: Place, fn: str | None, defines: Mapping[str, Define] | None, dtype: DType | None
) -> ir.Module:
    with room_to_recurse(start):
        program = Program(items, defines or {}, dtype or DType.F32)
        functions = program.entry_points(fn)
        if not functions:
            first = next((item for item in items if isinstance(item, tree.Function)), None)
            raise error(first.place if first else start, "the file has no entry point", help="declare a `pub fn`")
        with new_context(), location_of(start):
            module = ir.Module.create()
            module.operation.attributes["texpr.version"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), _VERSION)
            with ir.InsertionPoint(module.body):
                translate(program, functions, start)
        return module


@contextmanager
def room_to_recurse(start: Place) -> Iterator[None]:
    """Translation recurses through the tree. Limits are checked one by one, and only several together can run out."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(usual + limits.NESTING * _FRAMES_PER_LEVEL)
    try:
        yield
    except RecursionError:
        raise too_deep(start) from None
    finally:
        sys.setrecursionlimit(usual)
