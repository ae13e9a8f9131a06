"""The terms by which a chain's sums run with its maximum."""

import math

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dtypes import DType
from texpr_mlir.transforms.chains.anatomy import Chain
from texpr_mlir.transforms.chains.masks import Mask
from texpr_mlir.transforms.terms.algebra import Term, Terms
from texpr_mlir.transforms.terms.precision import fast_exp


class Weights:
    """If `is_fast`, the scores come from 16-bit operands, beside whose rounding that of `exp2` does not count."""

    def __init__(self, chain: Chain, mask: Mask | None, *, is_fast: bool):
        self._chain, self._terms, self._is_fast, self._unit = chain, chain.terms, is_fast, 1.0
        if chain.top is None or mask is None:
            return
        terms, wide = chain.terms, next(iter(chain.scores))
        self._model = next(iter(chain.running.values()))
        self.score, self.weight = (terms.variable(wide, name, chain.top.type) for name in ("score", "weight"))
        self.base, self.scale = (terms.variable(chain.top, name) for name in ("base", "scale"))
        self.unmasked = _with_reciprocals(terms, mask.unmasked) if is_fast else mask.unmasked
        is_plain = self._model.weight.kind is Kind.EXP and self._model.weight.operands[0].kind is Kind.SUB
        is_only_use = all(not running.others for running in chain.running.values())
        fixed = [n for n, x in enumerate(self.unmasked.operands) if not x.dimensions and not x.has_data]
        if is_fast and is_plain and is_only_use and self.unmasked.kind is Kind.MUL and fixed:
            # The scores are kept in units of log(2), which costs nothing where they are scaled anyway.
            self._unit, factor = math.log(2), self.unmasked.operands[fixed[0]]
            factor = terms.apply(Kind.MUL, factor, terms.constant(1 / self._unit, factor.type))
            self.unmasked = terms.apply(Kind.MUL, self.unmasked.operands[1 - fixed[0]], factor)

    def of(self, score: Term, base: Term) -> Term:
        terms = self._terms
        if self._unit != 1:
            return terms.apply(Kind.EXP2, terms.apply(Kind.SUB, score, base))
        weight = self._model.weight_at(terms, score, base)
        is_fast = self._is_fast and weight.kind is Kind.EXP and weight.dtype is DType.F32
        return fast_exp(terms, weight.operands[0]) if is_fast else weight

    def in_step(self, term: Term) -> Term:
        """A term of a reduction, with what a step holds in place of the weight and of the score."""
        top = self._chain.top
        if top is None:
            return term
        given = {self._model.weight: self.weight} | ({top.operands[0]: self.score} if self._unit == 1 else {})
        return self._terms.substituted(term, given)

    def partial(self) -> dict[Term, Term]:
        """What each total is so far, in terms of what holds it."""
        top, terms = self._chain.top, self._terms
        return (
            {}
            if top is None or self._unit == 1
            else {top: terms.apply(Kind.MUL, top, terms.constant(self._unit, top.type))}
        )

    def finished(self) -> dict[Term, Term]:
        """Where all of a row's scores are -inf, each `exp(x - top)` of the plain program is NaN."""
        chain, terms, top = self._chain, self._terms, self._chain.top
        if top is None:
            return {}
        has_terms = terms.apply(Kind.GT, terms.value(chain.extents[chain.key]), terms.constant(0))
        is_void = terms.all_of([has_terms, terms.apply(Kind.EQ, top, terms.constant(-math.inf, top.type))])
        factor = terms.apply(Kind.SELECT, is_void, terms.constant(math.nan, top.type), terms.constant(1, top.type))
        return self.partial() | {total: terms.apply(Kind.MUL, total, factor) for total in chain.running}


def _with_reciprocals(terms: Terms, term: Term) -> Term:
    """A division by a constant becomes a product, which is within 2 ulp of it."""

    def change(own: Term, operands: list[Term]) -> Term | None:
        number = operands[1].number if own.kind is Kind.DIV and own.dtype is DType.F32 else None
        if number is None or not 2**-100 < abs(number) < 2**100:
            return None
        return terms.apply(Kind.MUL, operands[0], terms.constant(1 / number, own.type))

    return terms.rewritten([term], change)[0]
