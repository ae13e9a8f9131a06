"""Build a bound on a product of extents that holds for all smaller sizes too, and so never falls as a size grows.

A schedule splits work into more parts as it has fewer tiles. So the bound sets a quotient against its divisor:

    132 / cdiv(M, 128) * M   =>   min(132 * M, 132 * 128)

When unsure, it is too large.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial, reduce
from itertools import combinations
from typing import Any

from mlir import ir

from texpr_mlir.analysis.expressions import Apply, combine, order_of, poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op
from texpr_mlir.dialect.types import Index, is_index

_Factors = tuple[Poly, ...]
_MAX_FACTORS = 10  # Among more, it would take long to find those that a divisor covers.
_UNKNOWN = 2**62  # Stands for any number at all.
_VAST = 2**30  # A guard at such a count is about addresses, and would only lengthen the bound.


def rising_bound(extents: Sequence[Index], guards: Sequence[ir.Value], facts: Facts) -> Index:
    """At the insertion point. The product counts only where all `guards` hold. All are functions of the sizes."""
    bounds = _Bounds(guards, facts)
    tests = [bounds.may_hold(guard) for guard in guards]
    if any(test is False for test in tests):
        return 0
    most, unknown = bounds.product(tuple(map(poly_of, extents))), [test for test in tests if test is not True]
    most = build.index(most) if _is_unknown(most) else most
    return build.elemwise(Kind.SELECT, indices.all_of(unknown), most, 0) if unknown else most


class _Bounds:
    def __init__(self, guards: Sequence[ir.Value], facts: Facts):
        self._facts = facts
        self._most, self.product, self._range = cache(self._most_of), cache(self._product_of), cache(self._range_of)
        self._ceilings = [
            (subject, limit.constant)
            for guard in guards
            for subject, limit in _orders(guard)
            if limit.constant is not None and 0 <= limit.constant < _VAST
        ]

    def may_hold(self, guard: ir.Value) -> ir.Value | bool:
        """At these sizes or at smaller ones."""
        tests = list[ir.Value]()
        for lesser, greater in _orders(guard):
            if lesser.constant is None and greater.constant is None:
                continue
            if (least := self._range(lesser)[0]) > self._range(greater)[1]:
                return False
            if greater.constant is None and not isinstance(most := self._most(greater), int):
                tests.append(build.elemwise(Kind.GE, most, least))
        return indices.all_of(tests) if tests else True

    # For all sizes, as numbers that do not wrap.

    def _range_of(self, poly: Poly) -> tuple[int, int]:
        total = (0, 0)
        for monomial, factor in poly.terms.items():
            term = (factor, factor)
            for atom, power in monomial:
                for _ in range(power):
                    term = _corners(Kind.MUL, term, self._range_of_atom(atom))
            total = _corners(Kind.ADD, total, term)
        known = self._facts.limits_of(poly)
        return (known.low if total[0] < known.low > -(2**63) else total[0]), total[1]

    def _range_of_atom(self, atom: object) -> tuple[int, int]:
        if not isinstance(atom, Apply):
            return (known := self._facts.interval(atom)).low, known.high
        left, right = self._range(atom.left), self._range(atom.right)
        if atom.kind is not Kind.REM:
            return _corners(atom.kind, left, right)
        is_whole = atom.right.constant and self._facts.multiple_of(atom.left) % atom.right.constant == 0
        return (0, 0) if is_whole else (min(right[0] + 1, 0), max(right[1] - 1, 0))

    # For these sizes and smaller ones, as values.

    def _most_of(self, poly: Poly) -> Index:
        total: Index = 0
        for monomial, factor in poly.terms.items():
            low, high = self._range(own := Poly({monomial: 1}))
            if low == high or (factor < 0 <= low):
                term: Index = factor * low
            elif (atom := _atom_of(own)) is not None and factor > 0:
                term = _apply(Kind.MUL, self._most_of_atom(atom), factor)
            elif factor > 0:
                term = _apply(Kind.MUL, self.product((own,)), factor)
            else:
                term = _product([-factor, *(self._magnitude(each) for each in _split([own]))])
            total = _apply(Kind.ADD, total, term)
        return total

    def _magnitude(self, poly: Poly) -> Index:
        low, atom = self._range(poly)[0], _atom_of(poly)
        if low >= 0:
            return self._most(poly)
        if isinstance(atom, Apply):
            return _apply(Kind.MAX, self._magnitude(atom.left), self._magnitude(atom.right))
        if atom is None:
            return _apply(Kind.MAX, self._most(poly), self._most(-poly))
        op = defining_op(atom)
        if isinstance(op, ElemwiseOp) and op.kind in (*indices.FOLDS, Kind.SELECT, Kind.ABS, Kind.SHL, Kind.SHR):
            sides = [self._magnitude(poly_of(operand)) for operand in op.operands if is_index(operand)]
            if op.kind is Kind.SHL:
                return _UNKNOWN if _is_unknown(*sides) else build.elemwise(Kind.SHL, *map(build.index, sides))
            joins = {Kind.MUL: Kind.MUL, Kind.ADD: Kind.ADD, Kind.SUB: Kind.ADD}.get(op.kind, Kind.MAX)
            return reduce(partial(_apply, joins), sides) if sides else _UNKNOWN
        return min(max(-low, self._range(poly)[1]), _UNKNOWN)

    def _most_of_atom(self, atom: object) -> Index:
        low, high = self._range_of_atom(atom)
        if not isinstance(atom, Apply):
            return atom if defining_op(atom) is None else high if low >= 0 else self._magnitude(Poly.atom(atom))
        if atom.kind in (Kind.MIN, Kind.MAX):
            return _apply(atom.kind, self._most(atom.left), self._most(atom.right))
        if (least := self._range(atom.right)[0]) < 0:
            return self._magnitude(atom.right if atom.kind is Kind.REM else atom.left)
        if atom.kind is not Kind.REM:
            return _apply(atom.kind, self._not_negative(atom.left), min(max(least, 1), _VAST))
        most = self._not_negative(atom.right - 1)
        return most if self._range(atom.left)[0] < 0 else _apply(Kind.MIN, most, self._most(atom.left))

    def _not_negative(self, poly: Poly) -> Index:
        return self._most(poly) if self._range(poly)[0] >= 0 else _apply(Kind.MAX, self._most(poly), 0)

    def _product_of(self, given: _Factors) -> Index:
        """It is never negative."""
        factors = _split(given)
        for factor in factors:  # A maximum is one of its operands, and the same one wherever it stands.
            if _is_choice(atom := _atom_of(factor), Kind.MAX):
                cases = [tuple(_with(each, atom, side) for each in factors) for side in (atom.left, atom.right)]
                return _apply(Kind.MAX, *map(self.product, cases))
        if signed := [factor for factor in factors if self._range(factor)[0] < 0]:
            bound = self._not_negative if len(signed) == 1 else self._magnitude
            return _product([*map(bound, signed), self.product(_without(factors, signed))])
        for factor in factors:
            if _is_choice(atom := _atom_of(factor), Kind.MIN):
                rest = _without(factors, [factor])
                return _apply(Kind.MIN, self.product((*rest, atom.left)), self.product((*rest, atom.right)))
        bounds = [_product(map(self._most, factors))]
        for factor in factors:
            if isinstance(atom := _atom_of(factor), Apply) and atom.kind is Kind.DIV and atom.right.constant is None:
                bounds += self._cancelled(_without(factors, [factor]), atom.right, atom.left)
        for subject, limit in self._ceilings:
            bounds += self._cancelled(factors, subject, Poly(limit))
        return reduce(partial(_apply, Kind.MIN), bounds)

    def _cancelled(self, factors: _Factors, count: Poly, limit: Poly) -> list[Index]:
        """A bound, if some of the factors are at most a multiple of `count`. `limit` then stands for that."""
        if isinstance(atom := _atom_of(count), Apply) and atom.kind is Kind.MAX:
            count = atom.left
        multiple, divisor, given = 1, 1, factors
        for part in _split([count]):
            if (low := self._range(part)[0]) < 0 or len(factors) > _MAX_FACTORS:
                return []
            if found := next(_covered(factors, part), None):
                factors, multiple = _without(factors, found[0]), multiple * found[1]
            else:
                divisor *= low
        if factors == given or not divisor:
            return []
        return [_apply(Kind.DIV, self.product((*factors, limit, Poly(multiple))), min(divisor, _VAST))]


def _is_unknown(*bounds: Index) -> bool:
    return any(isinstance(bound, int) and bound >= _UNKNOWN for bound in bounds)


def _apply(kind: Kind, a: Index, b: Index) -> Index:
    """Nothing wraps: the stub checks the arithmetic that is left to it."""
    if kind is Kind.MIN and _is_unknown(a, b):
        return b if _is_unknown(a) else a
    if _is_unknown(a, b):
        return 0 if kind is Kind.MUL and any(indices.is_literal(x, 0) for x in (a, b)) else _UNKNOWN
    if isinstance(a, int) and isinstance(b, int):
        return max(min(indices.FOLDS[kind](a, b), _UNKNOWN), -_UNKNOWN)
    return indices.apply(kind, a, max(b, -_UNKNOWN) if isinstance(b, int) else b)


def _product(factors: Iterable[Index]) -> Index:
    return reduce(partial(_apply, Kind.MUL), factors, 1)


def _covered(factors: _Factors, count: Poly) -> Iterator[tuple[_Factors, int]]:
    """Some factors, and a number that their product is at most so many times `count`."""
    whole, tile = _as_tiles(count)
    for size in range(1, len(factors) + 1):
        for some in combinations(factors, size):
            own, step = _as_tiles(product := math.prod(some, start=Poly(1)))
            if count.constant is None and (product == count or own == whole):
                yield some, 1 if product == count else -(-tile // step)


def _as_tiles(poly: Poly) -> tuple[Poly, int]:
    atom = _atom_of(poly)
    is_count = isinstance(atom, Apply) and atom.kind is Kind.CDIV and (atom.right.constant or 0) > 0
    return (atom.left, atom.right.constant) if is_count else (poly, 1)


def _orders(guard: ir.Value) -> list[tuple[Poly, Poly]]:
    """Pairs whose first is at most the second, wherever it holds."""
    op = defining_op(guard)
    if not isinstance(op, ElemwiseOp) or op.kind not in indices.TESTS or not is_index(op.operands[0]):
        return []
    a, b = map(poly_of, op.operands)
    orders = {Kind.LE: [(a, b)], Kind.LT: [(a, b - 1)], Kind.GE: [(b, a)], Kind.GT: [(b + 1, a)]}
    return [(a, b), (b, a)] if op.kind is Kind.EQ else orders.get(op.kind, [])


def _corners(kind: Kind, left: tuple[int, int], right: tuple[int, int]) -> tuple[int, int]:
    rights = [y for y in (*right, -1, 0, 1) if right[0] <= y <= right[1]]
    values = [indices.FOLDS[kind](x, y) for x in left for y in rights]
    return min(values), max(values)


def _split(polys: Sequence[Poly]) -> _Factors:
    """A monomial gives a factor for each of its atoms."""
    factors = list[Poly]()
    for poly in polys:
        if len(poly.terms) != 1:
            factors.append(poly)
            continue
        [(monomial, number)] = poly.terms.items()
        factors += [Poly.atom(atom) for atom, n in sorted(monomial, key=lambda x: order_of(x[0])) for _ in range(n)]
        factors += [Poly(number)] * (number != 1)
    return tuple(factors)


def _without(factors: _Factors, some: Sequence[Poly]) -> _Factors:
    rest = list(factors)
    for factor in some:
        rest.remove(factor)
    return tuple(rest)


def _atom_of(poly: Poly) -> Any:
    return next((atom for atom in poly.atoms() if poly == Poly.atom(atom)), None)


def _is_choice(atom: object, kind: Kind) -> bool:
    return isinstance(atom, Apply) and atom.kind is kind and _has_quotient(Poly.atom(atom))


def _has_quotient(poly: Poly) -> bool:
    """By something that varies."""
    return any(
        (atom.kind is Kind.DIV and atom.right.constant is None) or _has_quotient(atom.left) or _has_quotient(atom.right)
        for atom in poly.atoms()
        if isinstance(atom, Apply)
    )


def _with(poly: Poly, old: Apply, new: Poly) -> Poly:
    def replaced(atom: object) -> Poly:
        if not isinstance(atom, Apply):
            return Poly.atom(atom)
        if atom == old:
            return new
        return combine(atom.kind, _with(atom.left, old, new), _with(atom.right, old, new)) or Poly()

    return poly.substitute(replaced)
