"""Polynomials with integer coefficients: the normal form in which extents and indices are compared. No MLIR."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

# A product of atoms, as (atom, power) pairs. The empty one is the constant term.
Monomial = frozenset[tuple[Any, int]]
_ONE: Monomial = frozenset()


class Poly:
    """An immutable polynomial over any hashable atoms. Terms keep the order in which they first appeared.

    >>> i, t = Poly.atom("i"), Poly.atom("T")
    >>> (i + 1) * t - i * t == t
    True
    >>> (2 * i + 3 - i * 2).constant, (4 * i + t).coefficient("i"), (i * t).coefficient("i")
    (3, 4, None)
    """

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, int] | int = 0):
        self.terms: dict[Monomial, int] = {_ONE: terms} if isinstance(terms, int) else dict(terms)
        if 0 in self.terms.values():
            self.terms = {monomial: factor for monomial, factor in self.terms.items() if factor}
        self._hash: int | None = None

    @staticmethod
    def atom(atom: Hashable) -> "Poly":
        return Poly({frozenset({(atom, 1)}): 1})

    @property
    def constant(self) -> int | None:
        """The value, if no atom appears."""
        return self.offset if len(self.terms) == int(_ONE in self.terms) else None

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get(_ONE, 0)

    def atoms(self) -> Iterator[Any]:
        return iter(dict.fromkeys(atom for monomial in self.terms for atom, _ in monomial))

    def coefficient(self, atom: Hashable) -> int | None:
        """The factor of `atom`: 0 if it is absent, and None if it appears in a product or a power."""
        alone = frozenset({(atom, 1)})
        if any(monomial != alone and any(atom == other for other, _ in monomial) for monomial in self.terms):
            return None
        return self.terms.get(alone, 0)

    def substitute(self, value_of: Callable[[Any], "Poly"]) -> "Poly":
        total = Poly()
        for monomial, factor in self.terms.items():
            term = Poly(factor)
            for atom, power in monomial:
                for _ in range(power):
                    term *= value_of(atom)
            total += term
        return total

    def __add__(self, other: "Poly | int") -> "Poly":
        terms = dict(self.terms)
        for monomial, factor in _poly(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Poly(terms)

    def __mul__(self, other: "Poly | int") -> "Poly":
        if (number := other if isinstance(other, int) else other.constant) is not None:
            return Poly({monomial: factor * number for monomial, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, left_factor in self.terms.items():
            for right, right_factor in _poly(other).terms.items():
                powers = dict(left)
                for atom, power in right:
                    powers[atom] = powers.get(atom, 0) + power
                monomial = frozenset(powers.items())
                terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
        return Poly(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Poly":
        return self * -1

    def __sub__(self, other: "Poly | int") -> "Poly":
        return self + -other

    def __rsub__(self, other: int) -> "Poly":
        return -self + other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly | int) and self.terms == _poly(other).terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()) if self.constant is None else self.constant)
        return self._hash

    def __repr__(self) -> str:
        return f"Poly({self.terms!r})"


def _poly(value: Poly | int) -> Poly:
    return value if isinstance(value, Poly) else Poly(value)
