"""Let a tuner see the decisions that passes make, and make some of them itself."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from mlir import ir

from texpr_mlir.analysis.expressions import Apply, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.indices import FOLDS
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.types import Index

_Option = TypeVar("_Option")


@dataclass
class Steering:
    """For one entry point and architecture. Decisions and options go by their names, which tuning files keep."""

    sizes: Mapping[str, int]
    choices: Mapping[str, str]
    offered: dict[str, list[str]] = field(default_factory=dict)  # The likeliest option first.
    counts: Counter[str] = field(default_factory=Counter)

    def choice(self, name: str) -> str | None:
        """For a decision whose options have been offered."""
        return self.choices.get(name)

    @property
    def unmet(self) -> list[str]:
        """The choices that no pass has offered."""
        return [
            f"{name} = {option}" for name, option in self.choices.items() if option not in self.offered.get(name, ())
        ]


_current: ContextVar[Steering | None] = ContextVar("steering", default=None)


@contextmanager
def steered(steering: Steering) -> Iterator[None]:
    token = _current.set(steering)
    try:
        yield
    finally:
        _current.reset(token)


def is_steered() -> bool:
    """Only then is it worth listing the options."""
    return _current.get() is not None


def decide(subject: str, options: Mapping[str, _Option]) -> _Option | None:
    """The tuner's choice, or None for the pass to make its own. `options` has the likeliest first."""
    if (steering := _current.get()) is None:
        return None
    steering.counts[subject] += 1
    name = subject if steering.counts[subject] == 1 else f"{subject} {steering.counts[subject]}"
    steering.offered[name] = list(options)
    return None if (choice := steering.choice(name)) is None else options.get(choice)


def tuned_value(index: Index) -> int | None:
    """An extent at the sizes that are being tuned for, if there are such and they settle it."""
    return value_at(index, steering.sizes if (steering := _current.get()) else {})


def value_at(index: Index, sizes: Mapping[str, int]) -> int | None:
    def value_of(atom: object) -> Poly:
        if isinstance(atom, Apply):
            left, right = (side.substitute(value_of).constant for side in (atom.left, atom.right))
            return Poly.atom(atom) if left is None or right is None else Poly(FOLDS[atom.kind](left, right))
        argument = as_argument(atom) if isinstance(atom, ir.Value) else None
        return Poly(sizes[argument.name]) if argument and argument.name in sizes else Poly.atom(atom)

    return poly_of(index).substitute(value_of).constant
