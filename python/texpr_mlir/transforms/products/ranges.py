"""Find the conditions on indices under which a term counts, and where in a tile they may or must hold."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache, reduce

from texpr_mlir.analysis.expressions import Dimension
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import Index, index_type
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, dimensions_in, totals_in

_OPPOSITES = {Kind.LT: Kind.GE, Kind.GE: Kind.LT, Kind.GT: Kind.LE, Kind.LE: Kind.GT}
_NARROW = 2**32
_FAR = 2**60  # Beyond any index.


@dataclass(frozen=True)
class Span:
    """From `low` up to `high`. None is no limit."""

    low: Index | None = None
    high: Index | None = None

    def meet(self, other: "Span") -> "Span":
        return Span(_either(indices.maximum, self.low, other.low), _either(indices.minimum, self.high, other.high))

    def hull(self, other: "Span") -> "Span":
        return Span(_both(indices.minimum, self.low, other.low), _both(indices.maximum, self.high, other.high))

    def steps(self, extent: Index, length: int) -> tuple[Index, Index]:
        """The first and the end of the stretches of `length` indices that it touches."""
        low, high = self.low or 0, self.high or 0
        first = 0 if indices.is_literal(low, 0) else indices.div(indices.minimum(low, extent), length)
        return first, indices.cdiv(high if high is extent else indices.maximum(high, 0), length)


def share_of(first: Index, end: Index, count: Index, number: Index) -> tuple[Index, Index]:
    """The steps that one of `count` blocks takes."""
    each = indices.cdiv(indices.maximum(indices.sub(end, first), 0), count)
    first = indices.minimum(indices.add(first, indices.mul(number, each)), end)
    return first, indices.minimum(indices.add(first, each), end)


def _both(pick: Callable[[Index, Index], Index], a: Index | None, b: Index | None) -> Index | None:
    return None if a is None or b is None else pick(a, b)


def _either(pick: Callable[[Index, Index], Index], a: Index | None, b: Index | None) -> Index | None:
    return b if a is None else a if b is None else pick(a, b)


class Ranges:
    """A condition is affine if it bounds the `key` by sums of the `rows` and of values that a whole block has."""

    def __init__(self, terms: Terms, key: int, rows: Collection[int]):
        self._terms, self._key, self._rows = terms, key, rows
        # Terms are a graph, in which a walk can come to one term by very many paths.
        self.outside, self.unmasked, self._as_index = cache(self._outside), cache(self._unmask), cache(self._index_for)
        self._negated, self._conjuncts = cache(self._negate), cache(self._split)
        self._is_affine = cache(self._is_linear)

    def parts(self, test: Term) -> tuple[tuple[Term, ...], Term]:
        """The affine conditions that a test makes, and the rest of it."""
        parts = self._conjuncts(self._terms.rewritten([test], self._on_indices)[0])
        return tuple(filter(self._is_affine, parts)), self._terms.all_of(x for x in parts if not self._is_affine(x))

    def as_mask(self, term: Term) -> tuple[tuple[Term, ...], Term, Term] | None:
        """For a choice of a constant: the affine conditions, the term where all hold, and the constant."""
        if term.kind is not Kind.SELECT or all(side.number is None for side in term.operands[1:]):
            return None
        test, kept, constant = term.operands
        if constant.number is None:
            test, kept, constant = self._negated(test), constant, kept
        conditions, rest = self.parts(test)
        return conditions, self._terms.like(term, [rest, kept, constant]), constant

    def _unmask(self, score: Term) -> tuple[tuple[Term, ...], Term]:
        """The affine conditions outside which a score is -inf, and the score where all hold."""
        if score.kind is Kind.ADD:
            conditions, sides = zip(*map(self.unmasked, score.operands), strict=True)
            return (*conditions[0], *conditions[1]), self._terms.like(score, sides)
        if (mask := self.as_mask(score)) is None or mask[2].number != -math.inf:
            return (), score
        if mask[1].kind is Kind.SELECT and mask[1].operands[2] is mask[2] and not self.parts(mask[1].operands[0])[0]:
            more, kept = self.unmasked(mask[1].operands[1])
            return (*mask[0], *more), self._terms.like(mask[1], [mask[1].operands[0], kept, mask[2]])
        more, kept = self.unmasked(mask[1])
        return (*mask[0], *more), kept

    def _outside(self, term: Term, number: float) -> tuple[Term, ...]:
        """The affine conditions outside which a term is `number`, or has a factor of 0 if that is 0."""
        kind, operands = term.kind, term.operands
        if (mask := self.as_mask(term)) is not None and mask[2].number == number:
            return *mask[0], *self.outside(operands[1 + (operands[1] is mask[2])], number)
        if number == -math.inf:
            # A total may be -inf just because every key is masked, and what is then subtracted must give NaN.
            is_shift = kind is Kind.SUB and (operands[1].kind is Form.BASE or not totals_in(operands[1:]))
            is_scaling = kind in (Kind.MUL, Kind.DIV) and 0 < (operands[1].number or 0) < math.inf
            operands = operands if kind is Kind.ADD else operands[:1] if is_shift or is_scaling else ()
        elif number == 0 and kind in (Kind.EXP, Kind.EXP2):
            number = -math.inf
        elif number != 0 or kind not in (Kind.MUL, Kind.CAST, Kind.NEG):
            return ()
        return tuple(dict.fromkeys(test for operand in operands for test in self.outside(operand, number)))

    def counting(self, total: Term, term: Term) -> tuple[Term, ...]:
        return self.outside(term, self._terms.identity(total.detail.combiner, total.type).detail)

    def limits(self, totals: Iterable[Term]) -> list[Term]:
        """The affine conditions outside which no total changes."""
        first, *others = (self.counting(total, total.operands[0]) for total in totals)
        return [condition for condition in first if all(condition in own for own in others)]

    def _on_indices(self, test: Term, sides: list[Term]) -> Term | None:
        """An index is compared with data, such as a length, as an `i64`."""
        if test.kind not in _OPPOSITES or sides[0].is_index or sides[0].dtype is not DType.I64:
            return None
        if not any(map(self._as_index, sides)):  # Two limits may both be brought to the same number.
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
        """With negations moved inside, and a comparison with the greater or the lesser of two values as two."""
        terms, kind, parts = self._terms, test.kind, list(test.operands)
        if kind is Kind.NOT and (inner := self._negated(parts[0])) is not test:
            return self._conjuncts(inner)
        if isinstance(kind, Kind) and kind in _OPPOSITES and parts[0].is_index:
            (less, more), order = (parts, kind) if kind in (Kind.LT, Kind.LE) else (parts[::-1], _mirrored(kind))
            lows, highs = self._choices(less, Kind.MAX), self._choices(more, Kind.MIN)
            parts = [terms.apply(order, low, high) for low in lows for high in highs]
        if len(parts) < 2 or (kind is not Kind.AND and not (kind in _OPPOSITES and test.operands[0].is_index)):
            return [test]
        return list(dict.fromkeys(part for side in parts for part in self._conjuncts(side)))

    def _choices(self, term: Term, kind: Kind) -> list[Term]:
        """Those of which it is the greatest or the least."""
        terms, parts = self._terms, list(term.operands)
        if term.kind is Kind.ADD and parts[1].number is not None:
            return [terms.like(term, [each, parts[1]]) for each in self._choices(parts[0], kind)]
        if term.kind is Kind.ABS and kind is Kind.MAX:
            return [*parts, terms.apply(Kind.SUB, terms.constant(0), *parts)]
        return parts if term.kind is kind and term.dimensions else [term]

    def _is_linear(self, test: Term) -> bool:
        if test.kind in (Kind.AND, Kind.OR):
            return all(map(self._is_affine, test.operands))
        return test.kind in _OPPOSITES and test.operands[0].is_index and self._slopes(self._margin(test)) is not None

    def _margin(self, test: Term) -> Term:
        """What is not negative just where a comparison holds."""
        less, more = test.operands if test.kind in (Kind.LT, Kind.LE) else test.operands[::-1]
        gap = self._terms.apply(Kind.SUB, more, less)
        return self._terms.apply(Kind.SUB, gap, self._terms.constant(test.kind in (Kind.LT, Kind.GT)))

    def _slopes(self, margin: Term, *, alone: bool = True) -> dict[int, int] | None:
        """How it grows with the key and with each row, if it varies with nothing else or need not be `alone`."""
        rest, slopes = self._terms.poly(margin), {}
        for dimension in (self._key, *self._rows):
            slopes[dimension] = rest.coefficient(Dimension(dimension)) or 0
            rest -= Poly.atom(Dimension(dimension)) * slopes[dimension]
        moving = dimensions_in(rest)
        is_plain = not (moving or margin.has_data) if alone else self._key not in moving
        return slopes if slopes[self._key] and is_plain else None

    def grows_with(self, conditions: Iterable[Term], row: int) -> bool:
        """Whether later rows reach later keys."""
        tests = [
            test
            for condition in conditions
            for test in (condition.operands if condition.kind is Kind.OR else [condition])
        ]
        slopes = [self._slopes(self._margin(test)) for test in tests if test.kind in _OPPOSITES]
        return any(own[row] > 0 > own[self._key] for own in slopes if own)

    def span(self, conditions: Iterable[Term], value_at: Callable[[Poly, set[int]], Index], *, for_all: bool) -> Span:
        """At least the keys that count for some rows of a tile; or `for_all`, at most those that count for all.

        `value_at` builds an index, at the last index of some rows and the first of the others.
        """

        @cache
        def of(test: Term) -> Span:
            if test.kind is Kind.AND:
                return of(test.operands[0]).meet(of(test.operands[1]))
            if test.kind is Kind.OR:
                a, b = map(of, test.operands)
                have_no_gap = (a.low is None and b.low is None) or (a.high is None and b.high is None)
                return a.hull(b) if have_no_gap or not for_all else a
            slopes = self._slopes(margin := self._margin(test)) or {}
            last, by_key = {row for row in self._rows if (slopes[row] > 0) != for_all}, slopes[self._key]
            spare = self._terms.poly(margin) - Poly.atom(Dimension(self._key)) * by_key
            if by_key > 0:
                return Span(low=indices.cdiv(value_at(-spare, last), by_key))
            return Span(high=indices.div(value_at(spare - by_key, last), -by_key))

        return reduce(Span.meet, map(of, conditions), Span())

    def holds_somewhere(self, test: Term, extent: Index) -> Term | None:
        """Whether a test holds at some key, if all that it does is to bound the key."""
        terms = self._terms
        low, high, zero = terms.constant(0), terms.value(extent), {terms.index(self._key): terms.constant(0)}
        for part in self._conjuncts(terms.rewritten([test], self._on_indices)[0]):
            is_bound = part.kind in _OPPOSITES and part.operands[0].is_index
            if (
                not is_bound
                or not (slopes := self._slopes(self._margin(part), alone=False))
                or abs(slopes[self._key]) > 1
            ):
                return None
            spare = terms.substituted(self._margin(part), zero)
            if slopes[self._key] > 0:
                low = terms.apply(Kind.MAX, low, terms.apply(Kind.SUB, terms.constant(0), spare))
            else:
                high = terms.apply(Kind.MIN, high, terms.apply(Kind.ADD, spare, terms.constant(1)))
        return terms.apply(Kind.LT, low, high)


def _mirrored(kind: Kind) -> Kind:
    return Kind.LT if kind is Kind.GT else Kind.LE
