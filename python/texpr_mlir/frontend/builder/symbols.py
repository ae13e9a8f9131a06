"""Sizes, indices and arithmetic among them, as polynomials over symbols. Nothing is emitted until it is needed.

What a polynomial cannot say, such as `N / 4` or `i < j`, becomes a symbol of its own, and equal ones are the same
object. So `(it + 1) * Tn - it * Tn` is `Tn`, and two extents are equal whenever their polynomials are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder.numbers import COMPARISONS, converted, fold_integers

_TERMS, _DEGREE = 32, 8  # Past these a sum or product stays unexpanded, since expanding can take exponential time.
_FACTOR = 2**40
_DIGITS = 32  # A shift or a mask of fewer is taken as a division, which the proofs and the scheduler know.
_INFIX = {
    Kind.ADD: "+",
    Kind.SUB: "-",
    Kind.MUL: "*",
    Kind.DIV: "/",
    Kind.TILES: "/",
    Kind.REM: "%",
    Kind.SHL: "<<",
    Kind.SHR: ">>",
    Kind.AND: "&",
    Kind.OR: "|",
    Kind.XOR: "^",
    Kind.EQ: "==",
    Kind.NE: "!=",
    Kind.LT: "<",
    Kind.LE: "<=",
    Kind.GT: ">",
    Kind.GE: ">=",
}


class Source(Enum):
    """Where the value of a symbol comes from."""

    SIZE = auto()
    TILE = auto()
    LOOP = auto()
    INDEX = auto()  # Of a comprehension.
    DATA = auto()
    DEVICE = auto()  # The GPU, or the arguments' addresses.
    ALIAS = auto()  # The address of an alias, which is known only after that.


_UNIFORM = frozenset({Source.SIZE, Source.TILE, Source.DEVICE})


@dataclass(eq=False)
class Symbol:
    """A leaf, which has a name and a value, or `kind` applied to `operands`."""

    serial: int  # Orders symbols, so that the IR does not depend on their addresses.
    sources: frozenset[Source]
    least: int | None = None
    name: str = ""
    value: ir.Value | None = None
    kind: Kind | None = None
    operands: tuple[Poly, ...] = ()
    indices: frozenset["Symbol"] = frozenset()  # Those of comprehensions that it depends on.

    @property
    def poly(self) -> Poly:
        return Poly.atom(self)


class Written(Poly):
    """A polynomial that is to be emitted as it was written. `spelling` has a symbol for each operator."""

    __slots__ = ("spelling",)

    def __init__(self, meaning: Poly, spelling: Poly):
        super().__init__(meaning.terms)
        self.spelling = spelling

    def __add__(self, other: Poly | int) -> Poly:
        return self if other == 0 else super().__add__(other)

    __radd__ = __add__


def as_written(poly: Poly) -> Poly:
    return poly.spelling if isinstance(poly, Written) else poly


def sources_of(poly: Poly) -> frozenset[Source]:
    return frozenset().union(*(symbol.sources for symbol in poly.atoms()))


def indices_in(poly: Poly) -> frozenset[Symbol]:
    return frozenset().union(*(symbol.indices for symbol in poly.atoms()))


def is_uniform(poly: Poly) -> bool:
    """Whether the value is the same throughout a launch, so that it can be worked out at the top of the function."""
    return all(symbol.sources <= _UNIFORM for symbol in poly.atoms())


def may_wrap(poly: Poly) -> bool:
    """Whether an index has so great a factor, as in a hash, that the laws of unbounded integers are not safe."""
    return any(term and abs(factor) > _FACTOR for term, factor in poly.terms.items()) and not is_uniform(poly)


def lone_symbol(poly: Poly) -> Symbol | None:
    symbol: Symbol | None = next(poly.atoms(), None)
    return symbol if symbol is not None and poly == symbol.poly else None


def least_of(poly: Poly) -> int | None:
    """A lower bound, or None if none is evident."""
    total = 0
    for monomial, factor in poly.terms.items():
        if monomial and (factor < 0 or any(symbol.least is None for symbol, _ in monomial)):
            return None
        total += factor * math.prod(symbol.least**power for symbol, power in monomial)
    return total


def is_at_least(poly: Poly, bound: int) -> bool:
    least = least_of(poly)
    return least is not None and least >= bound


def unclamped(poly: Poly) -> Poly:
    """`e`, if `poly` is `max(e, 0)`."""
    symbol = lone_symbol(poly)
    return symbol.operands[0] if symbol and symbol.kind is Kind.MAX and symbol.operands[1] == 0 else poly


def ordered_terms(poly: Poly) -> list[tuple[int, list[Symbol]]]:
    """Each term's factor and its symbols, repeated for powers. Positive terms lead, and the constant follows."""
    terms = [
        (factor, sorted((symbol for symbol, power in monomial for _ in range(power)), key=_varying_first))
        for monomial, factor in poly.terms.items()
    ]
    terms.sort(key=lambda term: not term[1])
    first = next((at for at, (factor, _) in enumerate(terms) if factor > 0), 0)
    return [*terms[first : first + 1], *terms[:first], *terms[first + 1 :]]


def _varying_first(symbol: Symbol) -> tuple[bool, int]:
    return symbol.sources <= _UNIFORM, symbol.serial


def spell(poly: Poly, depth: int = 4) -> str:
    """The value in the user's names. What is nested deeper than `depth` is elided."""
    text = ""
    for factor, symbols in ordered_terms(poly):
        alone = len(poly.terms) == 1 and factor == 1 and len(symbols) == 1
        words = [_spell_symbol(symbol, depth, bracketed=not alone) for symbol in symbols]
        product = " * ".join(words if abs(factor) == 1 and words else [str(abs(factor)), *words])
        text += (f" {'-' if factor < 0 else '+'} " if text else "-" * (factor < 0)) + product
    return text or "0"


def _spell_symbol(symbol: Symbol, depth: int, *, bracketed: bool) -> str:
    if symbol.kind is None:
        return symbol.name
    if depth == 0:
        return "..."
    words = [spell(operand, depth - 1) for operand in symbol.operands]
    if symbol.kind not in _INFIX:
        return f"{symbol.kind.name.lower()}({', '.join(words)})"
    text = f" {_INFIX[symbol.kind]} ".join(f"({word})" if " " in word else word for word in words)
    return f"({text})" if bracketed else text


def spell_shape(extents: Sequence[Poly]) -> str:
    return f"[{', '.join(spell(unclamped(extent)) for extent in extents)}]"


class Algebra:
    """Makes the symbols of one function. With `verbatim`, what it simplifies keeps its spelling."""

    def __init__(self, *, verbatim: bool = False) -> None:
        self._verbatim = verbatim
        self.count = 0
        self._derived: dict[tuple[Kind, tuple[Poly, ...]], Symbol] = {}

    def leaf(self, source: Source, name: str, value: ir.Value, least: int | None = None) -> Symbol:
        self.count += 1
        symbol = Symbol(self.count, frozenset({source}), least, name, value)
        if source is Source.INDEX:
            symbol.indices = frozenset({symbol})
        return symbol

    def apply(self, kind: Kind, *operands: Poly) -> Poly:
        """`kind` on integers. A comparison gives 0 or 1."""
        numbers = [operand.constant for operand in operands]
        if None not in numbers and kind is not Kind.SELECT:
            return Poly(int(converted(fold_integers(kind, [number or 0 for number in numbers], 64), DType.I64)))
        if kind in (Kind.SHR, Kind.AND) and not self._verbatim and (count := numbers[1]) is not None:
            if kind is Kind.SHR and 0 <= count < _DIGITS:
                return self.apply(Kind.DIV, operands[0], Poly(2**count))
            if kind is Kind.AND and 0 < count < 2**_DIGITS and (count + 1).bit_count() == 1:
                return self.apply(Kind.REM, operands[0], Poly(count + 1))
        meanings = [Poly(operand.terms) for operand in operands] if self._verbatim else operands
        simpler = _simplified(kind, *meanings)
        meaning = self.opaque(kind, *meanings) if simpler is None else simpler
        if not self._verbatim:
            return meaning
        spelling = self.opaque(kind, *operands)
        return Written(meaning, spelling) if meaning.constant is None else spelling

    def clamped(self, extent: Poly) -> Poly:
        return extent if is_at_least(extent, 0) else self.apply(Kind.MAX, extent, Poly(0))

    def opaque(self, kind: Kind, *operands: Poly) -> Poly:
        """`kind` applied as it stands. Conditions are joined this way, as their operators are not those of integers."""
        operands = tuple(map(as_written, operands))
        if (kind, operands) not in self._derived:
            self.count += 1
            self._derived[kind, operands] = Symbol(
                self.count,
                frozenset().union(*map(sources_of, operands)),
                _least(kind, operands),
                kind=kind,
                operands=operands,
                indices=frozenset().union(*map(indices_in, operands)),
            )
        return self._derived[kind, operands].poly


def _simplified(kind: Kind, first: Poly, second: Poly | None = None, third: Poly | None = None) -> Poly | None:
    if second is None:
        return -first if kind is Kind.NEG else None
    if third is not None:
        return second if second == third else None
    if kind in (Kind.ADD, Kind.SUB):
        return _if_small(first + second if kind is Kind.ADD else first - second)
    if kind is Kind.MUL:
        return _if_small(first * second)
    if kind in (Kind.MIN, Kind.MAX):
        for low, high in ((first, second), (second, first)):
            if is_at_least(high - low, 0):
                return low if kind is Kind.MIN else high
    if kind in COMPARISONS and (difference := (first - second).constant) is not None:
        return Poly(int(COMPARISONS[kind](difference, 0)))
    divisor = second.constant
    if kind in (Kind.DIV, Kind.CDIV, Kind.REM) and divisor and all(f % divisor == 0 for f in first.terms.values()):
        return Poly(0 if kind is Kind.REM else {monomial: f // divisor for monomial, f in first.terms.items()})
    return None


def _if_small(poly: Poly) -> Poly | None:
    small = len(poly.terms) <= _TERMS and all(
        abs(factor) < 2**63 and sum(power for _, power in monomial) <= _DEGREE
        for monomial, factor in poly.terms.items()
    )
    return poly if small else None


def _least(kind: Kind, operands: Sequence[Poly]) -> int | None:
    """0 if the result is evidently not negative."""
    signs = [is_at_least(operand, 0) for operand in operands]
    if kind in (Kind.MAX, Kind.AND):
        return 0 if any(signs) else None
    if kind in (Kind.MIN, Kind.DIV, Kind.CDIV, Kind.TILES, Kind.SHR):
        return 0 if all(signs) else None
    if kind is Kind.SELECT:
        return 0 if all(signs[1:]) else None
    return 0 if kind is Kind.REM and signs[1] else None
