"""Take faster forms of `exp` and of division where their errors vanish in the rounding to a narrower result.

`exp2(x * log2(e))` is within 2^-17 of `exp(x)`, and a product with a reciprocal within 2 ulp of a quotient. Only
products, quotients, choices and sums of positive terms may stand between them and that rounding, since those do not
magnify a relative error.
"""

import math

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below

_KEEP_RELATIVE_ERROR = frozenset({Kind.MUL, Kind.DIV, Kind.NEG, Kind.ABS, Kind.SQRT, Kind.RSQRT, Kind.SELECT})


def inexact_in(roots: list[Term]) -> set[Term]:
    """The terms of `f32` whose small relative errors vanish in a rounding."""
    exact, order = set(roots), below(roots)
    for term in reversed(order):
        rounds = term.kind is Kind.CAST and term.dtype.is_float and term.dtype.bits <= 16
        if not rounds and (term in exact or not _passes_on(term)):
            exact.update(term.operands)
    return {term for term in order if term not in exact and term.dtype is DType.F32}


def approximated(terms: Terms, roots: list[Term]) -> list[Term]:
    inexact = inexact_in(roots)

    def faster(term: Term, operands: list[Term]) -> Term | None:
        if term not in inexact:
            return None
        if term.kind is Kind.EXP:
            return fast_exp(terms, operands[0])
        if term.kind is Kind.DIV and operands[1].dimensions < term.dimensions:
            return times_reciprocal(terms, *operands)
        return None

    return terms.rewritten(roots, faster)


def _passes_on(term: Term) -> bool:
    if term.kind is Form.TOTAL:
        return term.detail.combiner is Kind.ADD and term.operands[0].kind is Kind.EXP
    return term.kind in _KEEP_RELATIVE_ERROR and term.dtype is DType.F32


def fast_exp(terms: Terms, exponent: Term) -> Term:
    return terms.apply(Kind.EXP2, terms.apply(Kind.MUL, exponent, terms.constant(math.log2(math.e), exponent.type)))


def times_reciprocal(terms: Terms, dividend: Term, divisor: Term) -> Term:
    """One division serves all the dividends. Both are scaled where the reciprocal would leave the normal range."""

    def number(value: float) -> Term:
        return terms.constant(value, divisor.type)

    magnitude = terms.apply(Kind.ABS, divisor)
    scale = terms.apply(Kind.SELECT, terms.apply(Kind.GT, magnitude, number(2.0**126)), number(0.25), number(1))
    scale = terms.apply(Kind.SELECT, terms.apply(Kind.LT, magnitude, number(2.0**-126)), number(2.0**24), scale)
    reciprocal = terms.apply(Kind.DIV, number(1), terms.apply(Kind.MUL, divisor, scale))
    return terms.apply(Kind.MUL, terms.apply(Kind.MUL, dividend, scale), reciprocal)
