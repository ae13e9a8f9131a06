"""What the user asks of a statement that is still to be scheduled: `@via`, `@pipeline`, `@tile` and the like.

    texpr.bind %c[%i, %j] add %p {texpr.asked = {via = {choice = "mma", statement = 1}}}

Each loop, write and instruction that the statement becomes has the attribute. A pass builds under the `Origin` of what
it replaces, so the builders hand the attribute on.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from mlir import ir

from texpr_mlir.dialect.attributes import PREFIX, attribute_for, choice_in

ASKED = PREFIX + "asked"
_Op = TypeVar("_Op", bound=ir.OpView)
_entered: ContextVar[tuple[ir.Attribute | None, ...]] = ContextVar("entered", default=(None,))


@dataclass(frozen=True)
class Hint:
    choice: Any  # A `Choice`.
    statement: int  # Tells the marked statement from all others in its function.


@dataclass(frozen=True)
class Origin:
    """A statement's place in the source, and what was asked of it. What is built `with` it is a part of that."""

    location: ir.Location
    asked: ir.Attribute | None = None

    @staticmethod
    def current() -> "Origin":
        return Origin(ir.Location.current, _entered.get()[-1])

    @property
    def hints(self) -> Mapping[str, Hint]:
        entries = () if self.asked is None else self.asked
        return {e.name: Hint(choice_in(e.attr["choice"]), e.attr["statement"].value) for e in entries}

    def __enter__(self) -> None:
        self.location.__enter__()
        _entered.set((*_entered.get(), self.asked))

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])
        self.location.__exit__(None, None, None)


def origin_of(op: ir.OpView) -> Origin:
    attributes = op.attributes
    return Origin(op.location, attributes[ASKED] if ASKED in attributes else None)  # noqa: SIM401


def hinted(op: _Op) -> _Op:
    """Give a new statement the hints of the current origin."""
    if (asked := _entered.get()[-1]) is not None:
        op.attributes[ASKED] = asked
    return op


def asking(hints: Mapping[str, Hint]) -> ir.Attribute | None:
    entries = {
        name: ir.DictAttr.get({field: attribute_for(item) for field, item in vars(hint).items()})
        for name, hint in hints.items()
    }
    return ir.DictAttr.get(entries) if hints else None


def hints_of(op: ir.OpView) -> Mapping[str, Hint]:
    return origin_of(op).hints if ASKED in op.attributes else {}


def hint_of(op: ir.OpView, name: str) -> Any:
    """The choice that a statement around `op` made, or None."""
    hint = hints_of(op).get(name)
    return hint and hint.choice
