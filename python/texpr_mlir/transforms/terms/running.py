"""Let a sum that depends on a maximum over the same range share the maximum's pass.

Let `top` be the greatest `f`, and let `m` be the same for all terms: `top` itself, or a guard such as `max(top, sink)`.
Let `base` be a finite number: `top`, where that is one. Three laws take the sum of `g * exp(f - m) / z` apart.

1. The sum of `g * exp(f - m)` is `exp(top - m)` times the sum of `g * exp(f - base)`. This holds at both infinities.
   If `top` is -inf, that sum is 0 and the factor is what each term has: 0, or NaN. If `top` is inf, the terms at inf
   make that sum infinite, and again the factor is theirs: inf, or NaN. So an unguarded maximum gives a factor of 1 if
   it is finite, and of NaN if not.
2. When the greatest `f` so far grows from `old`, the sum so far is multiplied by `exp(old - base)`. At an `old` of inf
   that factor is inf, which is harmless only to a sum that has an infinite term: one that may lack it takes `bounded`.
3. A factor that is the same for all terms, such as `1 / z`, waits for the sum's end. A sum of no terms stays 0.

The terms of the new sum are at most `g`, and may be larger than those that were written: see `largest`.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below, factors_of

_EXPONENTIALS = (Kind.EXP, Kind.EXP2)
LARGEST = {
    DType.F4E2M1: 6.0,
    DType.F8E8M0: 2.0**127,
    DType.F8E4M3: 448.0,
    DType.F8E5M2: 57344.0,
    DType.F16: 65504.0,
    DType.BF16: (2 - 2**-7) * 2.0**127,
    DType.F32: (2 - 2**-23) * 2.0**127,
    DType.F64: sys.float_info.max,
}


@dataclass(frozen=True)
class Running:
    """A sum is `after * total(weight * others)`, where the weight is taken from a base."""

    top: Term
    weight: Term  # The exponential of the distance from `top`.
    others: list[tuple[Kind, Term]]  # Each multiplies or divides.
    after: list[tuple[Kind, Term]]
    is_guarded: bool = False  # Whether the sum may be a number where `top` is infinite.
    is_masked: bool = False  # Whether it may have no terms, though its range has some.

    def weight_at(self, terms: Terms, value: Term, top: Term) -> Term:
        """With other values in place of the term and of the maximum."""
        gap = terms.apply(Kind.SUB, self.top.operands[0], self.top)
        return terms.substituted(self.weight, {gap: terms.apply(Kind.SUB, value, top)})

    def summed(self, terms: Terms) -> Term:
        """The term of the new sum. Its weight is taken from a `BASE`, which is how a sum is known to run."""
        base = terms.base(self.top, is_guarded=self.is_guarded)
        return scaled(terms, self.weight_at(terms, self.top.operands[0], base), self.others)

    def finished(self, terms: Terms, total: Term, has_terms: Term) -> Term:
        """With the factors that left the sum."""
        after = [(kind, terms.apply(Kind.SELECT, has_terms, x, terms.constant(1, x.type))) for kind, x in self.after]
        return scaled(terms, total, after)


class Maximum:
    """A maximum with which some of a loop's totals run, and the terms by which it corrects them.

    Before it may grow, hold `scale` as `old`. Afterwards hold `base` as `new` and `scale` as `correction`.
    """

    def __init__(self, terms: Terms, weight: Term, sums: list[Term]):
        self._terms, self.weight, self.sums = terms, weight, sums
        own = below([weight], lambda term: term.kind is not Form.TOTAL)  # An earlier sum may have a base too.
        self._gap = next(term for term in own if term.kind is Kind.SUB and term.operands[1].kind is Form.BASE)
        self.score, self.base = self._gap.operands
        self.top, self.scale = self.base.operands[0], terms.variable(self.base, "scale")
        terms.names.update({self.base: "base", weight: "weight"})
        self.old = bounded(terms, self.top) if self.base.detail else self.top  # A thread may lack the infinite terms.
        self.new = base_of(terms, self.top, is_guarded=self.base.detail)
        self.correction = self.weight_at(self.scale, self.base)

    def weight_at(self, value: Term, base: Term) -> Term:
        return self._terms.substituted(self.weight, {self._gap: self._terms.apply(Kind.SUB, value, base)})

    def corrected(self, total: Term) -> Term:
        return self._terms.apply(Kind.MUL, total, self.scale)


def weight_in(total: Term) -> Term | None:
    """That of a sum that runs."""
    own = below(total.operands, lambda term: term.kind is not Form.TOTAL)
    if (base := next((term for term in own if term.kind is Form.BASE), None)) is None:
        return None
    return next(term for term in own if term.kind in _EXPONENTIALS and base in below([term]))


def maxima_of(terms: Terms, totals: Sequence[Term]) -> list[Maximum]:
    """Those among the totals with which others run."""
    weights = {total: weight for total in totals if (weight := weight_in(total)) is not None}
    found = [Maximum(terms, w, [t for t in weights if weights[t] is w]) for w in dict.fromkeys(weights.values())]
    return [maximum for maximum in found if maximum.top in totals]


def scaled(terms: Terms, term: Term, factors: list[tuple[Kind, Term]]) -> Term:
    return reduce(lambda total, factor: terms.apply(factor[0], total, factor[1]), factors, term)


def bounded(terms: Terms, top: Term) -> Term:
    return terms.apply(Kind.MIN, top, terms.constant(LARGEST[top.dtype], top.type))


def base_of(terms: Terms, top: Term, *, is_guarded: bool = True) -> Term:
    """Unless some sum `is_guarded`, it may as well be inf, since each sum then ends as NaN."""
    is_lowest = terms.apply(Kind.EQ, top, terms.constant(-math.inf, top.type))
    return terms.apply(Kind.SELECT, is_lowest, terms.constant(0, top.type), bounded(terms, top) if is_guarded else top)


def largest(root: Term) -> float:
    """A bound on the magnitude of a term, wherever what it reads is finite."""
    found: dict[Term, float] = {}
    for term in below([root]):
        own = [found[operand] for operand in term.operands]
        if term.number is not None:
            bound = abs(term.number)
        elif term.kind in (Kind.CAST, Kind.NEG, Kind.ABS, Kind.SELECT):
            bound = max(own[-2:])
        elif term.kind in (Kind.MUL, Kind.ADD, Kind.SUB) and term.dtype.is_float:
            bound = math.prod(own) if term.kind is Kind.MUL else sum(own)
        elif term.kind is Kind.DIV and term.dtype.is_float and term.operands[1].number:
            bound = own[0] / own[1]
        else:
            bound = 1 if term.kind in (Kind.SIGMOID, Kind.TANH, Kind.SIN, Kind.COS, Kind.ERF) else math.inf
        found[term] = min(LARGEST.get(term.dtype) or max(map(abs, term.dtype.limits)), bound)
    return found[root]


def as_running(terms: Terms, summed: Term, over: frozenset[int], tops: list[Term]) -> Running | str:
    """`tops` are the maxima that it may run with. A string says why it cannot."""
    waiting = {term for term in below([summed]) if term.kind is Form.TOTAL and term.detail.dimensions == over}
    for term in below([summed]):
        if not waiting.isdisjoint(term.operands):
            waiting.add(term)

    def splits(term: Term) -> bool:
        return term.kind in (Kind.MUL, Kind.DIV) and term in waiting and not over.isdisjoint(term.dimensions)

    found, others, after = None, [], []
    for kind, factor in factors_of(summed, splits):
        if factor not in waiting:
            others.append((kind, factor))
        elif over.isdisjoint(factor.dimensions):
            after.append((kind, factor))
        elif found is not None or kind is Kind.DIV or (found := _weight(terms, factor, over, tops)) is None:
            return "its term is no product of `exp(x - the maximum of x)` and of factors that need no earlier reduction"
    if found is None:
        return "its term has no factor `exp(x - the maximum of x)`"
    # A tiny `exp(top - m)` comes first, since `z` has it too.
    return Running(found.top, found.weight, others, found.after + after, found.is_guarded)


def _weight(terms: Terms, factor: Term, over: frozenset[int], tops: list[Term]) -> Running | None:
    """For `exp(c * (f - a - b))`, with a positive literal `c`."""
    if factor.kind not in _EXPONENTIALS:
        return None
    gap = factor.operands[0]
    while gap.kind in (Kind.MUL, Kind.DIV) and any(0 < (operand.number or 0) < math.inf for operand in gap.operands):
        if gap.kind is Kind.DIV and gap.operands[1].number is None:
            return None
        gap = next(operand for operand in gap.operands if operand.number is None)
    value, subtracted, by_term = gap, list[Term](), {top.operands[0]: top for top in tops}
    while not (subtracted and value in by_term):
        if value.kind is not Kind.SUB or not over.isdisjoint(value.operands[1].dimensions):
            return None
        value, subtracted = value.operands[0], [value.operands[1], *subtracted]
    top = by_term[value]
    with factor.origin:
        weight = terms.substituted(factor, {gap: terms.apply(Kind.SUB, value, top)})
        rest = reduce(lambda total, term: terms.apply(Kind.SUB, total, term), subtracted, top)
        if subtracted == [top]:  # The exponential of 0 or of NaN.
            return Running(top, weight, [], [(Kind.MUL, terms.apply(Kind.ADD, rest, terms.constant(1, top.type)))])
        return Running(top, weight, [], [(Kind.MUL, terms.substituted(factor, {gap: rest}))], subtracted[0] is not top)
