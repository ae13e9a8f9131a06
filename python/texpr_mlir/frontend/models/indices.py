"""Subscripts and extents: polynomials whose quotients and remainders cancel where the ranges of indices allow.

>>> head, lane = Index(Poly(12)), Index(Poly(64))
>>> digits(flat([head.poly, lane.poly], [Poly(12), Poly(64)]), [Poly(12), Poly(64)]) == [head.poly, lane.poly]
True
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from texpr_mlir.analysis.poly import Monomial, Poly

_NUMBERS = itertools.count()
MARKER = r"\x01(\d+)\x02"
SIZE_MARK = "\x03"  # Stands before each size until the source is printed.


@dataclass(eq=False)
class Symbol:
    """What is named only when the source is printed. Until then a marker stands for it in text."""

    number: int = field(default_factory=lambda: next(_NUMBERS), kw_only=True)

    def __str__(self) -> str:
        return f"\x01{self.number}\x02"

    @property
    def poly(self) -> Poly:
        return Poly.atom(self)


@dataclass(eq=False)
class Index(Symbol):
    extent: Poly


@dataclass(frozen=True)
class Size:
    name: str

    def __str__(self) -> str:
        return SIZE_MARK + self.name


@dataclass(frozen=True)
class Binary:
    """`/`, `%`, `min` or `max`."""

    operator: str
    left: Poly
    right: Poly

    def __str__(self) -> str:
        if self.operator.isalpha():
            return f"{self.operator}({spell(self.left)}, {spell(self.right)})"
        left, right = (spell(p) if is_simple(p) else f"({spell(p)})" for p in (self.left, self.right))
        return f"{left} {self.operator} {right}"


def as_poly(value: Poly | int) -> Poly:
    return Poly() + value


def product(extents: Sequence[Poly]) -> Poly:
    return math.prod(extents, start=Poly(1))


def atom_of(poly: Poly) -> Any:
    """The atom that is the whole polynomial, or None."""
    atom = next(poly.atoms(), None)
    return atom if atom is not None and poly == Poly.atom(atom) else None


def is_simple(poly: Poly) -> bool:
    return (poly.constant or 0) >= 0 and (poly.constant is not None or not isinstance(atom_of(poly), Binary | None))


def atoms_in(poly: Poly) -> Iterator[Any]:
    """Those inside quotients and the like too."""
    for atom in poly.atoms():
        yield atom
        if isinstance(atom, Binary):
            yield from (*atoms_in(atom.left), *atoms_in(atom.right))


def spell(poly: Poly) -> str:
    text = ""
    for monomial, factor in sorted(poly.terms.items(), key=lambda term: (term[1] < 0, not term[0])):
        atoms = sorted((atom for atom, power in monomial for _ in range(power)), key=_rank)
        is_alone = len(atoms) == 1 and (text or factor > 0)
        words = [f"({a})" if isinstance(a, Binary) and not (is_alone or a.operator.isalpha()) else a for a in atoms]
        term = " * ".join(map(str, [*words, *[abs(factor)] * (abs(factor) != 1 or not atoms)]))
        text += (" - " if factor < 0 else " + ") + term if text else "-" * (factor < 0) + term
    return text or "0"


def _rank(atom: Any) -> tuple[int, str]:
    return (atom.number, "") if isinstance(atom, Symbol) else (2**63, str(atom))


def _is_natural(atom: Any) -> bool:
    if not isinstance(atom, Binary):
        return isinstance(atom, Index | Size)
    left, right = is_natural(atom.left), is_natural(atom.right)
    return {"%": right, "max": left or right}.get(atom.operator, left and right)


def is_natural(poly: Poly) -> bool:
    """Whether it is never negative. If unsure, False."""

    def most(atom: Any) -> Poly:
        if isinstance(atom, Index):
            return atom.extent - 1
        if isinstance(atom, Binary) and atom.operator == "%":
            return atom.right - 1
        if isinstance(atom, Binary) and atom.operator == "/" and is_natural(atom.left):
            is_rising = all(factor > 0 for monomial, factor in atom.left.terms.items() if monomial)
            return divide(atom.left.substitute(most), atom.right) if is_rising else Poly.atom(atom)
        return Poly.atom(atom)

    if not all(map(_is_natural, poly.atoms())):
        return False
    falling = Poly({monomial: factor for monomial, factor in poly.terms.items() if factor < 0})
    return all(factor > 0 for factor in (poly - falling + falling.substitute(most)).terms.values())


def _split(poly: Poly, divisor: Poly) -> tuple[Poly, Poly]:
    """`quotient * divisor + rest`, where the rest has the terms that the divisor does not divide."""
    if poly == divisor:
        return Poly(1), Poly()
    if len(divisor.terms) != 1:
        for atom in poly.atoms():
            if isinstance(atom, Index) and atom not in (rest := poly - atom.poly * divisor).atoms():
                return atom.poly, rest
        return (Poly(1), Poly(-1)) if poly == divisor - 1 else (Poly(), poly)
    [(below, step)] = divisor.terms.items()
    quotient: dict[Monomial, int] = {}
    for monomial, factor in poly.terms.items():
        powers = dict(monomial)
        if all(powers.get(atom, 0) >= power for atom, power in below) and factor % step == 0:
            left = {atom: power - dict(below).get(atom, 0) for atom, power in monomial}
            quotient[frozenset(item for item in left.items() if item[1])] = factor // step
    rest = poly - Poly(quotient) * divisor
    carry = 0 if below else rest.offset // step
    return (
        (Poly(quotient) + carry, rest - carry * step)
        if _is_digit(rest - carry * step, divisor)
        else (Poly(quotient), rest)
    )


def _is_digit(poly: Poly, divisor: Poly) -> bool:
    return is_natural(poly) and is_natural(divisor - 1 - poly)


def divide(poly: Poly, divisor: Poly) -> Poly:
    """Rounds down."""
    if divisor != 0 and is_natural(-divisor):
        return divide(-poly, -divisor)
    quotient, rest = _split(poly, divisor)
    if divisor == 0 or rest in (0, -1) or _is_digit(rest, divisor):
        return quotient - (divisor != 0 and rest == -1)
    return quotient + Poly.atom(Binary("/", rest, divisor))


def remainder(poly: Poly, divisor: Poly) -> Poly:
    rest = _split(poly, divisor)[1]
    if divisor == 0 or rest == 0 or _is_digit(rest, divisor):
        return rest
    return Poly.atom(Binary("%", rest, divisor))


def least(left: Poly, right: Poly) -> Poly:
    return (
        left
        if is_natural(right - left)
        else right
        if is_natural(left - right)
        else Poly.atom(Binary("min", left, right))
    )


def greatest(left: Poly, right: Poly) -> Poly:
    return (
        right
        if is_natural(right - left)
        else left
        if is_natural(left - right)
        else Poly.atom(Binary("max", left, right))
    )


def flat(subscripts: Sequence[Poly], extents: Sequence[Poly]) -> Poly:
    """The position in row-major order."""
    total = Poly()
    for subscript, extent in zip(subscripts, extents, strict=True):
        total = total * extent + subscript
    return _rejoined(total)


def _rejoined(poly: Poly) -> Poly:
    """`e / c * c + e % c` is `e`."""
    for atom in poly.atoms():
        if isinstance(atom, Binary) and atom.operator == "%":
            times = _split(poly, Poly.atom(atom))[0]
            quotient = Binary("/", atom.left, atom.right)
            joined = poly + times * (atom.left - Poly.atom(atom) - Poly.atom(quotient) * atom.right)
            if {atom, quotient}.isdisjoint(joined.atoms()):
                return _rejoined(joined)
    return poly


def digits(position: Poly, extents: Sequence[Poly]) -> list[Poly]:
    """The subscripts of a position in row-major order."""
    found = []
    for extent in reversed(extents[1:]):
        found.append(remainder(position, extent))
        position = divide(position, extent)
    return [position, *reversed(found)][: len(extents)]
