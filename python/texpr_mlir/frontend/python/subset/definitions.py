"""Find the syntax and the captured values of a Python function."""

import ast
import builtins
import linecache
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from types import FunctionType
from typing import Any

from texpr_mlir.base.errors import Place
from texpr_mlir.frontend.python.places import misuse, pinned, place_in


def place_of(function: FunctionType, node: ast.stmt | ast.expr | ast.arg) -> Place:
    return place_in(function.__code__.co_filename, node.lineno, node.col_offset)


@lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """By name and first line, which is that of the first decorator."""
    try:
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    except SyntaxError:
        return {}
    return {(node.name, min([node.lineno, *(mark.lineno for mark in node.decorator_list)])): node for node in nodes}


def definition_of(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if found := _definitions(text).get((code.co_name, code.co_firstlineno)):
        return found
    place, hint = Place(code.co_filename, code.co_firstlineno, 1), "define it with `def`, in a file or a notebook"
    with pinned(place):
        raise misuse(f"the source of `{code.co_name}` cannot be found", help=hint)


def captured_by(function: FunctionType) -> Mapping[str, Any]:
    enclosing = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty.
            enclosing[name] = cell.cell_contents
    return ChainMap(enclosing, function.__globals__, vars(builtins))
