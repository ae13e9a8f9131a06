"""The types of tensors and variables that are declared without one.

Such a tensor takes the type of the first value assigned to it. If it was read before that, or a later value is wider,
the IR built so far is wrong: the type is noted here, and the function is built again.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.builder.scalars import Computed, Literal, Scalar, adapts, promoted

_WAITS = 8  # Builds.


@dataclass
class Guess:
    """What the values assigned to one tensor say about its type."""

    typed: DType | None = None
    literal: DType | None = None  # Of the values that adapt.
    least: int = 0  # Of the integer literals.
    greatest: int = 0
    adapts: bool = False  # An earlier build found that it holds only Python's floats.

    def add(self, value: Scalar) -> None:
        if not adapts(value):
            self.typed = _joined(self.typed, value.dtype)
            return
        for literal in value.literals if isinstance(value, Computed) else ():
            self.add(literal)
        if isinstance(value, Literal) and isinstance(value.number, int):
            self.least, self.greatest = min(self.least, value.number), max(self.greatest, value.number)
            value = replace(value, is_computed=True)
        self.literal = _joined(self.literal, value.dtype)

    @property
    def dtype(self) -> DType:
        if self.typed is None:
            return self.literal or DType.F32
        if self.literal is None or self.typed.is_float:
            return self.typed
        fits = self.typed.limits[0] <= self.least and self.greatest <= self.typed.limits[1]
        return self.typed if fits and not self.literal.is_float else promoted(self.typed, self.literal)


def _joined(first: DType | None, second: DType) -> DType:
    return second if first in (None, second) else promoted(first or second, second)


@dataclass
class Inference:
    """What earlier builds of one function have found, and what this one has found to be wrong."""

    settled: dict[Hashable, DType] = field(default_factory=dict)
    revised: dict[Hashable, Guess] = field(default_factory=dict)
    adapting: set[Hashable] = field(default_factory=set)
    waits: int = 0
    asks_for_gradients: bool = False
    differentiates: bool = False  # An earlier build asked for them, so this one says what they need to know.

    def needs_another_build(self) -> bool:
        revised, self.revised = self.revised, {}
        # What took only values of a type that was open may be `u32` too, which a first guess of `i32` would widen.
        if self.waits < _WAITS and any(g.typed is DType.U32 and key not in self.settled for key, g in revised.items()):
            revised = {key: guess for key, guess in revised.items() if guess.typed is not None}
            self.waits += 1
        self.settled |= {key: guess.dtype for key, guess in revised.items()}
        self.adapting -= revised.keys()
        self.adapting |= {key for key, guess in revised.items() if guess.typed is None and guess.dtype is DType.F64}
        is_news, self.differentiates = self.asks_for_gradients != self.differentiates, self.asks_for_gradients
        return bool(revised) or is_news
