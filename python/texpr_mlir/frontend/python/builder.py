"""The builder: functions made by running Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from texpr_mlir.base.origins import make_module
from texpr_mlir.base.source import python_source
from texpr_mlir.frontend.python.headers import Header, translated
from texpr_mlir.frontend.python.places import here, misuse, pinned
from texpr_mlir.frontend.python.trace import active
from texpr_mlir.frontend.python.values import Operand
from texpr_mlir.frontend.syntax import tree

if TYPE_CHECKING:
    from mlir import ir


class Builder:
    """Gathers entry points, and makes a module of them."""

    def __init__(self) -> None:
        self._functions: dict[str, list[tree.Item]] = {}
        self._open: Header | None = None

    @contextmanager
    def function(self, name: str, /, **parameters: Any) -> Iterator[Any]:
        """Add an entry point. Gives its one parameter, or a tuple of several. An array that it writes is `mut`.

        Types and shapes are checked when the block ends. A function that fails is left out.
        """
        if active():
            raise misuse("one function cannot be built inside another", help="to share code, call a Python function")
        header = Header(name)
        if name in self._functions:
            raise misuse(f"there is already a function called `{name}`")
        self._open = header
        try:
            with header.trace.recording():
                values = tuple(header.parameter(*parameter) for parameter in parameters.items())
                yield values[0] if len(values) == 1 else values
        finally:
            self._open = None
        items = header.items()
        entry = items[0]
        assert isinstance(entry, tree.Function)
        for early, late in zip(entry.body.statements, entry.body.statements[1:], strict=False):
            if isinstance(early, tree.Return):
                with pinned(late.place):
                    raise misuse("nothing can follow `returns`")
        translated(items, entry.place, None, None, None)
        self._functions[name] = items

    def returns(self, *values: Operand, types: Sequence[Any] | None = None) -> None:
        """End the function with these results, converted to `types` if those are given."""
        if self._open is None or len(self._open.trace.blocks) > 1:
            raise misuse("`returns` must stand in a function's own block")
        if types is not None and not isinstance(types, tuple | list):
            raise misuse("`types` must be a list, with a type for each result")
        self._open.give(values, types)

    def module(self) -> ir.Module:
        """A new module, in a context of its own, whose locations are the lines that built it."""
        if self._open is not None:
            raise misuse("the module is not complete until the function's `with` block ends")
        if not self._functions:
            raise misuse("the builder has no function", help="add one: `with builder.function(...)`")
        items = [item for items in self._functions.values() for item in items]
        return make_module(python_source(items[0].place.file), partial(translated, items, here()))
