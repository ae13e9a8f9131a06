"""Emit a value once for all the elements of a statement that need it.

LLVM would merge the copies later. Sharing them now is what shows that two addresses are neighbours.
"""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from mlir import ir

_T = TypeVar("_T")
_scope: ContextVar[tuple[ir.Block, ChainMap[Hashable, Any]] | None] = ContextVar("sharing", default=None)


@contextmanager
def sharing(*, afresh: bool = False) -> Iterator[None]:
    """Remember what is made at the insertion point. `afresh` is for a point that earlier values may not reach."""
    outer = _scope.get()
    token = _scope.set((ir.InsertionPoint.current.block, ChainMap() if afresh or not outer else outer[1].new_child()))
    try:
        yield
    finally:
        _scope.reset(token)


def shared(key: Hashable, make: Callable[[], _T]) -> _T:
    if (scope := _scope.get()) is None:
        return make()
    block, known = scope
    for values in known.maps:
        if key in values:
            return values[key]
    value = make()
    if ir.InsertionPoint.current.block == block:
        known[key] = value
    return value
