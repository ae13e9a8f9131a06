"""Let a sum that depends on a maximum over the same range share the maximum's pass.

If a sum's term is `g * exp(f - top)`, where `top` is the greatest `f` and `g` does not depend on it, the sum can be
taken with the greatest `f` so far. Whenever that grows from `old` to `new`, what has been summed is multiplied by
`exp(old - new)`. Factors that are the same for all terms, such as `1 / z`, move out of the sum, and wait for its end.
"""

import math
from dataclasses import dataclass
from functools import reduce

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below

_EXPONENTIALS = (Kind.EXP, Kind.EXP2)


@dataclass(frozen=True)
class Running:
    """A sum is `after * total(weight * others)`."""

    top: Term
    weight: Term  # The exponential of the distance from `top`.
    others: list[tuple[Kind, Term]]  # Each multiplies or divides.
    after: list[tuple[Kind, Term]]

    def weight_at(self, terms: Terms, value: Term, top: Term) -> Term:
        """With other values in place of the term and of the maximum."""
        gap = terms.apply(Kind.SUB, self.top.operands[0], self.top)
        return terms.substituted(self.weight, {gap: terms.apply(Kind.SUB, value, top)})


def scaled(terms: Terms, term: Term, factors: list[tuple[Kind, Term]]) -> Term:
    return reduce(lambda total, factor: terms.apply(factor[0], total, factor[1]), factors, term)


def finite_top(terms: Terms, top: Term) -> Term:
    """While every term so far is -inf, their weights must be 0, not NaN."""
    is_lowest = terms.apply(Kind.EQ, top, terms.constant(-math.inf, top.type))
    return terms.apply(Kind.SELECT, is_lowest, terms.constant(0, top.type), top)


def as_running(terms: Terms, summed: Term, over: frozenset[int], tops: list[Term]) -> Running | str:
    """`tops` are the maxima that it may run with. A string says why it cannot."""
    waiting = {term for term in below([summed]) if term.kind is Form.TOTAL and term.detail.dimensions == over}
    for term in below([summed]):
        if not waiting.isdisjoint(term.operands):
            waiting.add(term)
    found, others, after = None, [], []
    for kind, factor in _factors(summed, waiting, over):
        if factor not in waiting:
            others.append((kind, factor))
        elif over.isdisjoint(factor.dimensions):
            after.append((kind, factor))
        elif found is not None or kind is Kind.DIV or (found := _weight(terms, factor, over, tops)) is None:
            return "its term is no product of `exp(x - the maximum of x)` and of factors that need no earlier reduction"
    if found is None:
        return "its term has no factor `exp(x - the maximum of x)`"
    top, weight, rest = found
    return Running(top, weight, others, after + rest)


def _factors(term: Term, waiting: set[Term], over: frozenset[int], kind: Kind = Kind.MUL) -> list[tuple[Kind, Term]]:
    if term.kind not in (Kind.MUL, Kind.DIV) or term not in waiting or over.isdisjoint(term.dimensions):
        return [(kind, term)]
    second = kind if term.kind is Kind.MUL else Kind.DIV if kind is Kind.MUL else Kind.MUL
    return [*_factors(term.operands[0], waiting, over, kind), *_factors(term.operands[1], waiting, over, second)]


def _weight(
    terms: Terms, factor: Term, over: frozenset[int], tops: list[Term]
) -> tuple[Term, Term, list[tuple[Kind, Term]]] | None:
    """For `exp(c * (f - a - b))`: the maximum of `f`, `exp(c * (f - top))`, and what makes up the difference."""
    if factor.kind not in _EXPONENTIALS:
        return None
    gap = factor.operands[0]
    while gap.kind in (Kind.MUL, Kind.DIV) and any((operand.number or 0) > 0 for operand in gap.operands):
        if gap.kind is Kind.DIV and gap.operands[1].number is None:
            return None
        gap = next(operand for operand in gap.operands if operand.number is None)
    value, subtracted, by_term = gap, list[Term](), {top.operands[0]: top for top in tops}
    while not (subtracted and value in by_term):
        if value.kind is not Kind.SUB or not over.isdisjoint(value.operands[1].dimensions):
            return None
        value, subtracted = value.operands[0], [value.operands[1], *subtracted]
    top = by_term[value]
    with factor.location:
        weight = terms.substituted(factor, {gap: terms.apply(Kind.SUB, value, top)})
        if subtracted == [top]:
            return top, weight, []
        rest = reduce(lambda total, term: terms.apply(Kind.SUB, total, term), subtracted, top)
        return top, weight, [(Kind.MUL, terms.substituted(factor, {gap: rest}))]
