"""A quicker way to a score of 16-bit operands: `rest * factor`, with a positive factor that is the same for a block.

Such a factor keeps the order of the scores, so it can wait until the exponent, where it costs nothing. Neighbouring
factors merge, divisors become reciprocals, and `tanh` takes a short form. All that holds only while the factors are of
a moderate size, which `is_tame` says. Otherwise, as with a factor of 0, the score is computed as it is written.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.instructions import APPROXIMATE_RECIPROCAL, PTX, build_instruction
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.terms.algebra import Term, Terms

_MODERATE = 2.0**30
# The short form of `tanh` is within 2^-21, so a score that it moves this much more is within 2^-14, as is its weight.
_MOST_GAIN = 2.0**7
_FOLDS: dict[Kind, Callable[..., float]] = {
    Kind.MUL: lambda a, b: a * b,
    Kind.DIV: lambda a, b: a / b if b else math.inf,
    Kind.ABS: abs,
}


@dataclass(frozen=True)
class Scaled:
    rest: Term
    factor: Term
    is_tame: Term


def as_scaled(terms: Terms, score: Term) -> Scaled:
    """It builds, at the insertion point, the model of an instruction, which nothing uses."""
    return _Scaling(terms, score).scaled()


class _Scaling:
    def __init__(self, terms: Terms, score: Term):
        self._terms, self._score, self._conditions = terms, score, list[Term]()
        self._quick = cache(self._quick_once)

    def scaled(self) -> Scaled:
        rest, factor = self._split(self._score)
        self._within(factor, 1 / _MODERATE, _MODERATE)
        rest, terms = self._quick(rest, factor), self._terms
        fails = terms.truth(False) in self._conditions
        return Scaled(rest, factor, terms.truth(False) if fails else terms.all_of(self._conditions))

    def _number(self, value: float) -> Term:
        return self._terms.constant(value, self._score.type)

    def _apply(self, kind: Kind, *operands: Term) -> Term:
        if all(operand.number is not None for operand in operands):
            return self._number(_FOLDS[kind](*(operand.number for operand in operands)))
        if kind is Kind.MUL and 1 in (operands[0].number, operands[1].number):
            return operands[operands[0].number == 1]
        return self._terms.apply(kind, *operands)

    def _within(self, value: Term, low: float, high: float) -> None:
        terms, bounds = self._terms, ((Kind.GE, low), (Kind.LE, high))
        if value.number is None:
            self._conditions += [terms.apply(kind, value, self._number(bound)) for kind, bound in bounds]
        else:
            self._conditions.append(terms.truth(low <= value.number <= high))

    def _split(self, term: Term) -> tuple[Term, Term]:
        """What is left of a term without the factors that are the same for a block, and their product."""
        factors = []
        while term.kind in (Kind.MUL, Kind.DIV) and term.dtype is DType.F32:
            swaps = term.kind is Kind.MUL and not term.operands[0].dimensions
            rest, factor = term.operands[::-1] if swaps else term.operands
            if factor.dimensions or factor.has_data:
                break
            factors.append(factor if term.kind is Kind.MUL else self._apply(Kind.DIV, self._number(1), factor))
            term = rest

        def times(product: Term, factor: Term) -> Term:
            self._within(
                self._apply(Kind.ABS, product := self._apply(Kind.MUL, product, factor)), 1 / _MODERATE, _MODERATE
            )
            return product

        return term, reduce(times, factors, self._number(1))

    def _quick_once(self, term: Term, gain: Term) -> Term:
        """An error in the term moves the score by `gain` times as much."""
        terms, operands = self._terms, list(term.operands)
        if term.kind in (Kind.ADD, Kind.SUB, Kind.SELECT):
            return terms.like(term, [*operands[:-2], *(self._quick(side, gain) for side in operands[-2:])])
        if term.kind is Kind.TANH:
            self._within(self._apply(Kind.ABS, gain), 0, _MOST_GAIN)
            return self._short_tanh(*self._split(operands[0]))
        known = len(self._conditions)
        rest, factor = self._split(term)
        quick = rest if rest is term else self._quick(rest, self._apply(Kind.MUL, gain, factor))
        if quick is rest and (rest is term or (term.kind is Kind.MUL and rest in operands)):  # Nothing is gained.
            del self._conditions[known:]
            return term
        return self._apply(Kind.MUL, quick, factor)

    def _short_tanh(self, rest: Term, factor: Term) -> Term:
        """1 - 2 / (1 + exp(2 x)), which is right at both infinities."""
        terms, one = self._terms, self._number(1)
        exponent = terms.apply(Kind.MUL, rest, self._apply(Kind.MUL, factor, self._number(2 * math.log2(math.e))))
        model = build_instruction(PTX, [build.constant(1, one.type)], one.type, text=APPROXIMATE_RECIPROCAL, pure=True)
        share = terms.call(model, [terms.apply(Kind.ADD, terms.apply(Kind.EXP2, exponent), one)])
        return terms.apply(Kind.FMA, share, self._number(-2), one)
