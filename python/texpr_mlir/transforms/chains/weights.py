"""The terms by which a chain's sums run with its maximum."""

import math

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.chains.anatomy import Chain
from texpr_mlir.transforms.chains.masks import Mask
from texpr_mlir.transforms.chains.scores import as_scaled
from texpr_mlir.transforms.terms.algebra import Term, Terms, below
from texpr_mlir.transforms.terms.precision import fast_exp
from texpr_mlir.transforms.terms.writing import Part

# Of a maximum times its factor, in units of log(2). Up to this, rounding that product moves a weight by under 2^-17.
_MOST_OFFSET = 2.0**8


class Weights:
    """If `is_fast`, the scores come from 16-bit operands, beside whose rounding that of `exp2` does not count.

    If there is a `quick` form of the scores, they and their maximum are held without its factor wherever it `is_tame`.
    The scalars that this takes are built at the insertion point.
    """

    def __init__(self, chain: Chain, mask: Mask | None, *, is_fast: bool):
        self._chain, self._terms, self._is_fast = chain, chain.terms, is_fast
        self.quick: Term | None = None
        if chain.top is None or mask is None:
            return
        terms, wide = chain.terms, next(iter(chain.scores))
        self._model = next(iter(chain.running.values()))
        self.score, self.weight = (terms.variable(wide, name, chain.top.type) for name in ("score", "weight"))
        self.base, self.scale = (terms.variable(chain.top, name) for name in ("base", "scale"))
        self.unmasked = _with_reciprocals(terms, mask.unmasked) if is_fast else mask.unmasked
        is_plain = self._model.weight.kind is Kind.EXP and self._model.weight.operands[0].kind is Kind.SUB
        others = below(factor for running in chain.running.values() for _, factor in running.others)
        if is_fast and is_plain and chain.top.dtype is DType.F32 and chain.scores.keys().isdisjoint(others):
            self._leave_factor_out(mask.unmasked)

    def _leave_factor_out(self, score: Term) -> None:
        terms, scaled = self._terms, as_scaled(self._terms, score)

        def built(term: Term) -> Term:
            return term if term.number is not None else terms.value(Part(terms, {}, {}).scalar(term))

        self.is_tame, log2_e = built(scaled.is_tame), math.log2(math.e)
        self.quick = self.unmasked if self.is_tame.number == 0 else scaled.rest
        self._factor = built(terms.apply(Kind.SELECT, self.is_tame, scaled.factor, self._number(1)))
        known = self._factor.number
        self._slope = self._number(known * log2_e) if known else built(self._times(self._factor, log2_e))

    def _number(self, value: float) -> Term:
        return self._terms.constant(value, self.score.type)

    def _times(self, term: Term, number: float) -> Term:
        return self._terms.apply(Kind.MUL, term, self._number(number))

    def of(self, score: Term, base: Term) -> Term:
        terms = self._terms
        if self.quick is not None:
            return terms.apply(Kind.EXP2, terms.apply(Kind.MUL, terms.apply(Kind.SUB, score, base), self._slope))
        weight = self._model.weight_at(terms, score, base)
        is_fast = self._is_fast and weight.kind is Kind.EXP and weight.dtype is DType.F32
        return fast_exp(terms, weight.operands[0]) if is_fast else weight

    def steps_to_weight(self) -> list[tuple[Term, Term]]:
        """What to hold, and its value, to get from `score` and `base` to `weight`.

        One multiply-add gives each exponent. Only a row whose maximum is too large for that subtracts it first.
        """
        terms, score, base = self._terms, self.score, self.base
        if self.quick is None:
            return [(self.weight, self.of(score, base))]
        offset = terms.apply(Kind.MUL, base, self._slope)
        is_large = terms.apply(Kind.GT, terms.apply(Kind.ABS, offset), self._number(_MOST_OFFSET))
        return [
            (score, terms.apply(Kind.SELECT, is_large, terms.apply(Kind.SUB, score, base), score)),
            (base, terms.apply(Kind.SELECT, is_large, self._number(0), offset)),
            (
                self.weight,
                terms.apply(Kind.EXP2, terms.apply(Kind.FMA, score, self._slope, terms.apply(Kind.NEG, base))),
            ),
        ]

    def in_step(self, term: Term) -> Term:
        """A term of a reduction, with what a step holds in place of the weight and of the score."""
        top = self._chain.top
        if top is None:
            return term
        given = {self._model.weight: self.weight} | ({top.operands[0]: self.score} if self.quick is None else {})
        return self._terms.substituted(term, given)

    def totals(self) -> dict[Term, Term]:
        """What each total is so far, in terms of what holds it."""
        top = self._chain.top
        return {} if top is None or self.quick is None else {top: self._terms.apply(Kind.MUL, top, self._factor)}


def _with_reciprocals(terms: Terms, term: Term) -> Term:
    """A division by a constant becomes a product, which is within 2 ulp of it."""

    def change(own: Term, operands: list[Term]) -> Term | None:
        number = operands[1].number if own.kind is Kind.DIV and own.dtype is DType.F32 else None
        if number is None or not 2**-100 < abs(number) < 2**100:
            return None
        return terms.apply(Kind.MUL, operands[0], terms.constant(1 / number, own.type))

    return terms.rewritten([term], change)[0]
