"""Bring each sum of products to the form that the tensor cores take: two narrow factors, and nothing else.

1. Factors take the narrowest types that hold their values, and that some unit takes. A third factor that is 0, 1 or -1,
   as in `x(m, k) * w(n, k) * keep(n, k)`, becomes part of the one whose dimensions it has.
2. A scaling that is the same for all terms waits for the sum, if the factors are narrow or all are integers. A sum of
   no terms stays 0, whatever its scaling. A mask that is the same for all terms waits too, and the factors share out
   the rest of one.
3. One that is the same over blocks of the depth waits for each block's sum. A depth that it divides is split for that.

    y(m, n) +=! a(m, k) * s(m, k / 128) * b(n, k)     =>     y(m, n) +=! s(m, g) * (the sum over l of a(m, g, l) * ...)
"""

import itertools
import math
from functools import partial, reduce

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.transforms.products.dimensions import divisor_of, split
from texpr_mlir.transforms.products.factors import Factors, ends_in_zeros, factors_in, product_of, unmasked
from texpr_mlir.transforms.products.narrowing import (
    HALVES,
    for_tensor_cores,
    integers_of,
    is_sign,
    narrowed,
    narrowed_pair,
)
from texpr_mlir.transforms.products.ranges import Ranges
from texpr_mlir.transforms.products.regions import Region, safely
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, conjuncts, factors_of, reads_in, totals_in
from texpr_mlir.transforms.terms.reading import can_fault
from texpr_mlir.transforms.terms.running import scaled
from texpr_mlir.transforms.tiles.units import Unit, unit_for

_MOST_FACTORS = 8
_LEAST_BLOCK = 32  # Of the depth: one instruction of 8-bit factors.
_MOST_INTEGER_TERMS = 2**15  # Of 8-bit factors, whose sum then fits `i32`.

_Scalings = list[tuple[Kind, Term]]


def with_narrow_products(region: Region) -> Region:
    """It builds aliases and windows, at the insertion point."""
    region = region.rewritten(partial(_with_signs_joined, region.terms))
    region = region.rewritten(partial(_with_one_mask, region.terms))
    for number in range(len(totals_in(region.roots))):
        region = _in_blocks(region, totals_in(region.roots)[number])
    inner = set(totals_in(total.operands[0] for total in totals_in(region.roots)))

    def change(term: Term, operands: list[Term]) -> Term | None:
        if term.kind is not Form.TOTAL or term.detail.combiner is not Kind.ADD:
            return None
        total = region.terms.like(term, operands)
        return _without_scalings(region, total, is_result=term not in inner) or _narrow(region, total)

    return region.rewritten(change)


def _mask_apart(terms: Terms, term: Term) -> tuple[list[Term], Term]:
    """The conditions outside which a term is 0, and the term where all hold."""
    if term.kind is Kind.SELECT and 0 in (side.number for side in term.operands[1:]):
        test, kept, other = term.operands
        tests, inner = _mask_apart(terms, kept if other.number == 0 else other)
        return [test if other.number == 0 else terms.apply(Kind.NOT, test), *tests], inner
    if term.kind is Kind.MUL and any(x.number is not None and math.isfinite(x.number) for x in term.operands):
        (tests, left), (more, right) = (_mask_apart(terms, x) for x in term.operands)
        return [*tests, *more], terms.like(term, [left, right])
    return [], term


def _with_one_mask(terms: Terms, total: Term, operands: list[Term]) -> Term | None:
    if total.kind is not Form.TOTAL or total.detail.combiner is not Kind.ADD:
        return None
    total, over, zero = terms.like(total, operands), total.detail.dimensions, terms.constant(0, total.type)
    tests, term = _mask_apart(terms, operands[0])
    if not tests or (product := product_of(terms, total, term)) is None:
        return None
    mask, is_first = terms.all_of(tests), not totals_in(operands)
    if is_first and over.isdisjoint(mask.dimensions):
        return terms.apply(Kind.SELECT, mask, terms.like(total, [term]), zero)
    if getattr(factors_in(total), "mask", None) or not (is_first or product.factors.multiplies):
        return None
    affine, rest = Ranges(terms, product.depth, sorted(total.dimensions)).parts(mask)
    waits = [test for test in conjuncts(rest) if is_first and over.isdisjoint(test.dimensions)]
    stays = terms.all_of(test for test in (*affine, *conjuncts(rest)) if test not in waits)
    masked = terms.like(total, [terms.apply(Kind.SELECT, stays, term, zero)])
    return terms.apply(Kind.SELECT, terms.all_of(waits), masked, zero)


def _is_sign_of(terms: Terms, sign: Term, factor: Term, over: frozenset[int]) -> bool:
    """One that is the same over blocks is a scaling."""
    is_own = sign.dimensions <= factor.dimensions and is_sign(sign) and not totals_in([sign, factor])
    return is_own and any(_is_fine(terms, sign, depth) for depth in over)


def _is_fine(terms: Terms, factor: Term, dimension: int) -> bool:
    return dimension in factor.dimensions and divisor_of(terms, [factor], dimension) is None


def _with_signs_joined(terms: Terms, total: Term, operands: list[Term]) -> Term | None:
    if total.kind is not Form.TOTAL or total.detail.combiner is not Kind.ADD:
        return None
    (mask, term), over = unmasked(operands[0], 0), total.detail.dimensions
    given = [x for _, x in factors_of(term, lambda own: own.kind is Kind.MUL and not over.isdisjoint(own.dimensions))]
    found = dict(enumerate(given))
    for sign, host in itertools.permutations(range(len(given)) if 2 < len(given) <= _MOST_FACTORS else (), 2):
        if {sign, host} <= found.keys() and _is_sign_of(terms, found[sign], found[host], over):
            found[host] = terms.apply(Kind.MUL, found[host], found.pop(sign))
    if len(found) == len(given):
        return None
    term = reduce(partial(terms.apply, Kind.MUL), found.values())
    return terms.like(total, [terms.apply(Kind.SELECT, mask or terms.truth(), term, terms.constant(0, term.type))])


def _narrow(region: Region, total: Term, factors: Factors | None = None) -> Term:
    terms = region.terms
    factors = factors or factors_in(total) or _regrouped(terms, total)
    if factors is None or not factors.multiplies:
        return total
    left, right = both = narrowed_pair(terms, factors.both, total.dtype)
    are_bytes = {left.dtype.size_bytes, right.dtype.size_bytes} == {1}
    if are_bytes and unit_for(region.op, left.dtype, right.dtype, total.dtype) is Unit.SCALAR:
        both = for_tensor_cores(terms, both, total.dtype)
    return terms.like(total, [Factors(both, True, factors.mask).summed(terms, total.type)])


def _regrouped(terms: Terms, total: Term) -> Factors | None:
    """For a term such as `v * p * g`, of which some factors come from an earlier product."""
    mask, term = unmasked(total.operands[0], 0)
    factors = [factor for _, factor in factors_of(term, lambda each: each.kind is Kind.MUL)]
    wide = frozenset().union(*(factor.dimensions for factor in factors if totals_in([factor])))
    sides = [[factor for factor in factors if (factor.dimensions <= wide) == is_left] for is_left in (True, False)]
    if not wide or not all(sides):
        return None
    left, right = (reduce(lambda a, b: terms.apply(Kind.MUL, a, b), side) for side in sides)
    return Factors((left, right), True, mask)


def _spread(terms: Terms, term: Term, over: frozenset[int]) -> _Scalings:
    """What a term multiplies and divides by, as far as its parts vary along a depth."""

    def as_product(own: Term, operands: list[Term]) -> Term | None:
        if own.kind is Kind.NEG:
            return terms.apply(Kind.MUL, operands[0], terms.constant(-1, own.type))
        if own.kind is Kind.CAST and own.dtype is DType.F32 and operands[0].kind is Kind.MUL:
            bytes_ = [narrowed(terms, factor) for factor in operands[0].operands]
            # Their product is exact either way.
            if all(factor.dtype in (DType.I8, DType.U8, DType.I4, DType.U4) for factor in bytes_):
                return Factors(bytes_).summed(terms, own.type)
        return None

    def splits(own: Term) -> bool:
        is_quotient = own.kind is Kind.DIV and own.dtype.is_float
        orders = itertools.permutations(own.operands, 2)
        if own.kind is Kind.MUL and any(_is_sign_of(terms, sign, factor, over) for sign, factor in orders):
            return False
        return (own.kind is Kind.MUL or is_quotient) and not over.isdisjoint(own.dimensions)

    def enters(own: Term) -> bool:
        return splits(own) or (own.kind in (Kind.NEG, Kind.CAST) and own.type == term.type)

    return factors_of(terms.rewritten([term], as_product, enters)[0], splits)


def _pair(terms: Terms, total: Term) -> tuple[Factors, _Scalings] | None:
    """The two factors that vary fastest along the depth, and the others, if it has any and they may move."""
    over = total.detail.dimensions
    mask, term = (None, total.operands[0]) if totals_in(total.operands) else unmasked(total.operands[0], 0)
    found = _spread(terms, term, over)
    pairs = ([n for n, (_, x) in enumerate(found) if _is_fine(terms, x, d)] for d in sorted(over, reverse=True))
    pair = next((own for own in pairs if len(own) == 2 and all(found[n][0] is Kind.MUL for n in own)), None)
    if pair is None or len(found) == 2:
        return None
    left, right = narrowed_pair(terms, [found[n][1] for n in pair], total.dtype)
    scalings = [each for n, each in enumerate(found) if n not in pair]
    sizes = {left.dtype.size_bytes, right.dtype.size_bytes}
    may_move = not total.dtype.is_float or sizes == {1} or left.dtype in HALVES or right.dtype in HALVES
    if (
        not may_move
        or max(sizes) > 2
        or any(map(can_fault, reads_in(term for _, term in scalings if over.isdisjoint(term.dimensions))))
    ):
        return None
    if mask is not None and (len(over) > 1 or any(over & term.dimensions for _, term in scalings)):
        return None
    return Factors((left, right), True, mask), scalings


def _in_blocks(region: Region, total: Term) -> Region:
    terms, pair = region.terms, _pair(region.terms, total) if total.detail.combiner is Kind.ADD else None
    for depth in sorted(total.detail.dimensions) if pair is not None else ():
        assert pair is not None
        length = divisor_of(terms, (scaling for _, scaling in pair[1]), depth)
        if length is None or length % _LEAST_BLOCK or not product_of(terms, total, pair[0].summed(terms, total.type)):
            continue
        is_alone = sum(depth in other.detail.dimensions for other in totals_in(region.roots)) == 1
        others = [factor for factor in pair[0].both if not ends_in_zeros(region, factor, depth)]
        are_zeros = is_alone and len(others) < 2 and all(map(_is_finite, others))
        if region.facts.is_multiple(region.extents[depth], length) or are_zeros:
            return split(region, depth, length)[0]
    return region


def _is_finite(factor: Term) -> bool:
    source = factor.operands[0] if factor.kind is Kind.CAST else factor
    values = integers_of(source)
    return factor.dtype.is_packed or source.dtype.is_packed or (values is not None and values.fits(16))


def _without_scalings(region: Region, total: Term, *, is_result: bool) -> Term | None:
    terms, over = region.terms, total.detail.dimensions
    if (pair := _pair(terms, total)) is None:
        return None
    factors, scalings = pair
    blocks = over.intersection(frozenset().union(*(scaling.dimensions for _, scaling in scalings)))
    depths = [region.extents[dimension] for dimension in over - blocks]
    most_terms = math.prod(region.facts.interval(depth).high for depth in depths)
    if not depths or (blocks and (most_terms < _LEAST_BLOCK or totals_in(factors.both))):
        return None
    are_whole = not any(factor.dtype.is_float for factor in factors.both) and most_terms <= _MOST_INTEGER_TERMS
    type_ = scalar_type(DType.I32) if total.dtype.is_float and are_whole else total.type
    has_terms: Term | None = terms.truth()
    if factors.mask is not None:
        has_terms = Ranges(terms, max(over), []).holds_somewhere(factors.mask, depths[0])
    elif doubtful := [depth for depth in depths if region.facts.interval(depth).low < 1]:
        has_terms = terms.apply(Kind.GT, terms.value(reduce(indices.minimum, doubtful)), terms.constant(0))
    if has_terms is None:
        return None
    inner = _narrow(region, terms.total(Kind.ADD, factors.summed(terms, type_), over - blocks), factors)
    terms.names.setdefault(inner, "block_sum" if blocks else terms.names.get(total, "sum"))
    value = _scaled_sum(terms, terms.apply(Kind.CAST, inner, result=total.type), scalings, has_terms)
    if blocks:
        return terms.total(Kind.ADD, value, blocks)
    return terms.apply(Kind.ADD, terms.constant(0, total.type), value) if is_result else value  # A sum is never -0.


def _scaled_sum(terms: Terms, total: Term, scalings: _Scalings, has_terms: Term) -> Term:
    """With no terms, a scaling may be infinite, and need not lie inside its tensor."""
    if has_terms.number == 1:
        return scaled(terms, total, scalings)

    def harmless(term: Term, operands: list[Term]) -> Term | None:
        return safely(terms, terms.like(term, operands)) if term.kind is Form.READ else None

    safe = terms.rewritten([term for _, term in scalings], harmless, lambda term: term.kind is not Form.TOTAL)
    value = scaled(terms, total, [(kind, term) for (kind, _), term in zip(scalings, safe, strict=True)])
    return terms.apply(Kind.SELECT, has_terms, value, terms.constant(0, total.type))
