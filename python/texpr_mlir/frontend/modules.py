"""Make a module of a program's items, whether they were parsed from text or recorded from Python."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mlir import ir

from texpr_mlir.base.architectures import ARCHITECTURES
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import Place
from texpr_mlir.dialect.native import new_context
from texpr_mlir.dialect.places import location_of
from texpr_mlir.dialect.scopes import ARCH_ATTRIBUTE
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.syntax.imports import File
from texpr_mlir.frontend.syntax.lexer import too_deep
from texpr_mlir.frontend.translate.entry import translate
from texpr_mlir.frontend.translate.program import Define, Program
from texpr_mlir.frontend.wording import error, listed

_VERSION = 1
_FRAMES_PER_LEVEL = 25


def module_of(
    file: File, start: Place, fn: str | None, defines: Mapping[str, Define] | None, dtype: DType | None
) -> ir.Module:
    """If the entry points are schedules, the module holds an inner one for each architecture."""
    with room_to_recurse(start), new_context(), location_of(start):
        module = ir.Module.create()
        module.operation.attributes["texpr.version"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), _VERSION)
        for arch, own in _by_architecture(file.items).items():
            program = Program(File(own, file.imports), dtype or DType.F32)
            program.define(defines or {})
            functions = program.entry_points(fn)
            if not functions:
                first = next((item for item in own if isinstance(item, tree.Function)), None)
                raise error(first.place if first else start, "the file has no entry point", help="declare a `pub fn`")
            with ir.InsertionPoint(module.body if arch is None else _inner_module(module, arch)):
                translate(program, functions, start)
        return module


def _by_architecture(items: Sequence[tree.Item]) -> dict[str | None, list[tree.Item]]:
    archs = {item: _architecture_of(item) for item in items}
    named: list[str | None] = [arch for arch in ARCHITECTURES if arch in archs.values()]
    for item, arch in archs.items():
        if named and arch is None and isinstance(item, tree.Function) and item.is_entry_point:
            message = f"`{item.name}` has no `@schedule`, and other entry points in its file have"
            raise error(item.place, message, help="move it to a file of its own")
    return {arch: [item for item in items if archs[item] in (None, arch)] for arch in named or [None]}


def _architecture_of(item: tree.Item) -> str | None:
    mark = next((mark for mark in item.marks if mark.name == "schedule"), None)
    if mark is None:
        return None
    arch = ", ".join(map(tree.spell, mark.arguments))
    if arch not in ARCHITECTURES or not (isinstance(item, tree.Function) and item.is_entry_point):
        raise error(mark.place, f"`@schedule` stands before an entry point, and takes one of {listed(ARCHITECTURES)}")
    return arch


def _inner_module(module: ir.Module, arch: str) -> ir.Block:
    attributes = {ARCH_ATTRIBUTE: ir.StringAttr.get(arch)}
    inner = ir.Operation.create("builtin.module", attributes=attributes, regions=1, ip=ir.InsertionPoint(module.body))
    return inner.regions[0].blocks.append()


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
