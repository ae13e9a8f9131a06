"""Find the conditions on indices under which a score counts, and the keys at which they may or must hold in a tile."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from texpr_mlir.analysis.expressions import Dimension, leaves
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import Index, index_type
from texpr_mlir.transforms.terms.algebra import Term, Terms

_OPPOSITES = {Kind.LT: Kind.GE, Kind.GE: Kind.LT, Kind.GT: Kind.LE, Kind.LE: Kind.GT}
_NARROW = 2**32
_FAR = 2**60  # Beyond any index.


@dataclass(frozen=True)
class Keys:
    """From `low` up to `high`. None is no limit."""

    low: Index | None = None
    high: Index | None = None

    def meet(self, other: "Keys") -> "Keys":
        return Keys(_either(indices.maximum, self.low, other.low), _either(indices.minimum, self.high, other.high))

    def hull(self, other: "Keys") -> "Keys":
        return Keys(_both(indices.minimum, self.low, other.low), _both(indices.maximum, self.high, other.high))


def _both(pick: Callable[[Index, Index], Index], a: Index | None, b: Index | None) -> Index | None:
    return None if a is None or b is None else pick(a, b)


def _either(pick: Callable[[Index, Index], Index], a: Index | None, b: Index | None) -> Index | None:
    return b if a is None else a if b is None else pick(a, b)


class Mask:
    def __init__(self, terms: Terms, score: Term, row: int, key: int):
        """`unmasked` is the score where all the `conditions` hold. Where one fails, the score is -inf."""
        self._terms, self._row, self._key = terms, row, key
        self.conditions: list[Term] = []
        # Terms are a graph, in which a walk can come to one term by very many paths.
        self._without_conditions, self._as_index = cache(self._unmask), cache(self._index_for)
        self._negated, self._conjuncts, self._is_affine = (
            cache(self._negate),
            cache(self._split),
            cache(self._is_linear),
        )
        self.unmasked = self._without_conditions(score)

    def _unmask(self, score: Term) -> Term:
        terms = self._terms
        if score.kind is Kind.ADD:
            return terms.like(score, [self._without_conditions(operand) for operand in score.operands])
        if score.kind is not Kind.SELECT or -math.inf not in (side.number for side in score.operands[1:]):
            return score
        test, kept, lowest = score.operands
        if kept.number == -math.inf:
            test, kept, lowest = self._negated(test), lowest, kept
        parts = self._conjuncts(terms.rewritten([test], self._on_indices)[0])
        self.conditions += filter(self._is_affine, parts)
        rest = terms.all_of(part for part in parts if not self._is_affine(part))
        return terms.like(score, [rest, self._without_conditions(kept), lowest])

    def _on_indices(self, test: Term, sides: list[Term]) -> Term | None:
        """An index is compared with data, such as a length, as an `i64`."""
        if test.kind not in _OPPOSITES or sides[0].is_index or sides[0].dtype is not DType.I64:
            return None
        left, right = (self._as_index(side) or self._as_limit(side) for side in sides)
        return self._terms.apply(test.kind, left, right) if left and right and isinstance(test.kind, Kind) else None

    def _index_for(self, term: Term) -> Term | None:
        """None where a sum might wrap."""
        terms = self._terms
        if term.number is not None:
            return terms.constant(term.number) if abs(term.number) <= _NARROW else None
        if term.kind is Kind.CAST and not (source := term.operands[0]).dtype.is_float:
            is_small = source.is_index or source.dtype.bits <= 32
            return terms.apply(Kind.CAST, source, result=index_type()) if is_small else None
        if term.kind not in (Kind.ADD, Kind.SUB, Kind.ABS):
            return None
        operands = [found for operand in term.operands if (found := self._as_index(operand)) is not None]
        return terms.apply(term.kind, *operands) if len(operands) == len(term.operands) else None

    def _as_limit(self, term: Term) -> Term | None:
        """Any number that is the same for a whole block, brought near enough that no difference from it wraps."""
        terms = self._terms
        if term.dimensions:
            return None
        above = terms.apply(Kind.MAX, terms.apply(Kind.CAST, term, result=index_type()), terms.constant(-_FAR))
        return terms.apply(Kind.MIN, above, terms.constant(_FAR))

    def _negate(self, test: Term) -> Term:
        if test.kind is Kind.NOT:
            return test.operands[0]
        if test.kind in (Kind.AND, Kind.OR):
            return self._terms.apply(Kind.OR if test.kind is Kind.AND else Kind.AND, *map(self._negated, test.operands))
        if isinstance(test.kind, Kind) and test.kind in _OPPOSITES and not test.operands[0].dtype.is_float:
            return self._terms.apply(_OPPOSITES[test.kind], *test.operands)
        return self._terms.apply(Kind.NOT, test)

    def _split(self, test: Term) -> list[Term]:
        """With negations moved inside, and a bound on an absolute value as two."""
        terms = self._terms
        if test.kind is Kind.NOT and (inner := self._negated(test.operands[0])) is not test:
            return self._conjuncts(inner)
        if test.kind in (Kind.LT, Kind.LE) and test.operands[0].kind is Kind.ABS and test.operands[0].is_index:
            (value,), limit = test.operands[0].operands, test.operands[1]
            sides = (value, terms.apply(Kind.SUB, terms.constant(0), value))
            return [terms.apply(test.kind, side, limit) for side in sides]
        if test.kind is not Kind.AND:
            return [test]
        return list(dict.fromkeys(part for side in test.operands for part in self._conjuncts(side)))

    def _is_linear(self, test: Term) -> bool:
        if test.kind in (Kind.AND, Kind.OR):
            return all(map(self._is_affine, test.operands))
        return test.kind in _OPPOSITES and test.operands[0].is_index and self._slopes(self._margin(test)) is not None

    def _margin(self, test: Term) -> Term:
        """What is not negative just where a comparison holds."""
        less, more = test.operands if test.kind in (Kind.LT, Kind.LE) else test.operands[::-1]
        gap = self._terms.apply(Kind.SUB, more, less)
        return self._terms.apply(Kind.SUB, gap, self._terms.constant(test.kind in (Kind.LT, Kind.GT)))

    def _slopes(self, margin: Term) -> tuple[int, int] | None:
        """How it grows with the row and with the key, if that is all that it varies with."""
        poly = self._terms.poly(margin)
        by_row, by_key = (poly.coefficient(Dimension(dimension)) for dimension in (self._row, self._key))
        if by_row is None or not by_key or margin.has_data:
            return None
        rest = poly - Poly.atom(Dimension(self._row)) * by_row - Poly.atom(Dimension(self._key)) * by_key
        varies = any(isinstance(leaf, Dimension) or getattr(leaf, "dimensions", None) for leaf in leaves(rest))
        return None if varies else (by_row, by_key)

    def keys(self, value_at: Callable[[Term, Index], Index], rows: tuple[Index, Index], *, for_all: bool) -> Keys:
        """At least the keys that count for some of the rows; or `for_all`, at most those that count for all of them.

        `rows` are the first and the last. `value_at` builds an index at a row, and at key 0.
        """

        @cache
        def of(test: Term) -> Keys:
            if test.kind is Kind.AND:
                return of(test.operands[0]).meet(of(test.operands[1]))
            if test.kind is Kind.OR:
                a, b = map(of, test.operands)
                have_no_gap = (a.low is None and b.low is None) or (a.high is None and b.high is None)
                return a.hull(b) if have_no_gap or not for_all else a
            by_row, by_key = self._slopes(margin := self._margin(test)) or (0, 1)
            spare = value_at(margin, rows[(by_row > 0) != for_all])
            if by_key > 0:
                return Keys(low=indices.cdiv(indices.sub(0, spare), by_key))
            return Keys(high=indices.add(indices.div(spare, -by_key), 1))

        found = Keys()
        for condition in self.conditions:
            found = found.meet(of(condition))
        return found
