"""Bring each sum of products to the form that the tensor cores take: two narrow factors, and nothing else.

1. A factor whose every value fits a narrower type is taken in that type: `c ? x : 0` and `relu(x)` as well as `x`.
   Beside a factor of 16 bits, a narrower one or a small integer such as `w - 8` takes that type. No unit takes 4 bits.
2. A scaling that is the same for all terms waits for the sum, if the factors are narrow or all are integers. A sum of
   no terms stays 0, whatever its scaling. A mask that is the same for all terms waits too, and the factors share out
   the rest of one.
3. One that is the same over blocks of the depth waits for each block's sum. A depth that it divides is split for that.

    y(m, n) +=! a(m, k) * s(m, k / 128) * b(n, k)     =>     y(m, n) +=! s(m, g) * (the sum over l of a(m, g, l) * ...)
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import dtype_of, scalar_type
from texpr_mlir.transforms.products.dimensions import divisor_of, split
from texpr_mlir.transforms.products.factors import Factors, ends_in_zeros, factors_in, product_of, unmasked
from texpr_mlir.transforms.products.ranges import Ranges
from texpr_mlir.transforms.products.regions import Region, safely
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, conjuncts, factors_of, reads_in, totals_in
from texpr_mlir.transforms.terms.reading import can_fault
from texpr_mlir.transforms.terms.running import LARGEST, scaled

_HALVES = (DType.F16, DType.BF16)
_KEEP_VALUES = (Kind.SELECT, Kind.NEG, Kind.ABS, Kind.MIN, Kind.MAX)
_EXACT_INTEGERS = 256  # Up to here, in both types of 16 bits.
_KEEP_INTEGERS = (Kind.CAST, Kind.ADD, Kind.SUB, Kind.SHR)
_LEAST_BLOCK = 32  # Of the depth: one instruction of 8-bit factors.
_MOST_INTEGER_TERMS = 2**15  # Of 8-bit factors, whose sum then fits `i32`.

_Scalings = list[tuple[Kind, Term]]


def with_narrow_products(region: Region) -> Region:
    """It builds aliases and windows, at the insertion point."""
    region = region.rewritten(partial(_with_one_mask, region.terms))
    for number in range(len(totals_in(region.roots))):
        region = _in_blocks(region, totals_in(region.roots)[number])
    inner = set(totals_in(total.operands[0] for total in totals_in(region.roots)))

    def change(term: Term, operands: list[Term]) -> Term | None:
        if term.kind is not Form.TOTAL or term.detail.combiner is not Kind.ADD:
            return None
        total = region.terms.like(term, operands)
        return _without_scalings(region, total, is_result=term not in inner) or _narrow(region.terms, total)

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


def narrowed(terms: Terms, root: Term) -> Term:
    """The same values in the narrowest type that is known to hold them."""

    def change(term: Term, operands: list[Term]) -> Term | None:
        if term.kind is Kind.CAST:
            return operands[0]
        test, values = (term.operands[:1], operands[1:]) if term.kind is Kind.SELECT else ((), operands)
        types = {value.type for value in values if value.number is None}
        if len(types) != 1 or any(value.number not in (None, 0, 1, -1) for value in values):
            return term
        [type_] = types
        if type_ == term.type or next(value.dtype for value in values if value.number is None) not in _HALVES:
            return term
        if term.kind is not Kind.SELECT:
            return terms.apply(Kind.CAST, term, result=type_)
        sides = [value if value.number is None else terms.constant(value.number, type_) for value in values]
        return zero_unless(terms, test[0], sides[0]) if sides[1].is_zero else terms.apply(Kind.SELECT, *test, *sides)

    def enters(term: Term) -> bool:
        if term.kind is not Kind.CAST:
            return term.kind in _KEEP_VALUES and term.dtype is DType.F32
        source = term.operands[0]
        return not source.is_index and _widens_exactly(source.dtype, term.dtype)

    return terms.rewritten([root], change, enters)[0]


def _widens_exactly(narrow: DType, wide: DType) -> bool:
    if narrow.bits >= wide.bits or wide.is_for_storage:
        return False
    if narrow.is_float:
        return wide.is_float and LARGEST[narrow] <= LARGEST[wide]
    return narrow.bits <= 8 < wide.bits if wide.is_float else wide.is_signed or not narrow.is_signed


def zero_unless(terms: Terms, condition: Term, term: Term) -> Term:
    """In a form that `cp.async` can load, if the term is a read."""
    if condition.number is None and term.kind is Form.READ:
        both = terms.all_of([*([] if term.condition is condition else [term.condition]), condition])
        return terms.read(term.detail, term.indices, term.pad, both)
    if condition.number is None and term.kind is Kind.CAST and not term.operands[0].is_index:  # Two round in one step.
        return terms.like(term, [zero_unless(terms, condition, term.operands[0])])
    return terms.apply(Kind.SELECT, condition, term, terms.constant(0, term.type))


def _narrow(terms: Terms, total: Term, factors: Factors | None = None) -> Term:
    factors = factors or factors_in(total) or _regrouped(terms, total)
    if factors is None or not factors.multiplies:
        return total
    left, right = _narrowed_pair(terms, factors.both)
    if {left.dtype.size_bytes, right.dtype.size_bytes} == {1} and (left.dtype.is_packed or right.dtype.is_packed):
        type_ = scalar_type(DType.BF16 if total.dtype.is_float else DType.I8)
        left, right = (terms.apply(Kind.CAST, x, result=type_) if x.dtype.is_packed else x for x in (left, right))
    return terms.like(total, [Factors((left, right), True, factors.mask).summed(terms, total.type)])


def _narrowed_pair(terms: Terms, factors: Sequence[Term]) -> list[Term]:
    both = [narrowed(terms, factor) for factor in factors]
    half = next((factor.type for factor in both if factor.dtype in _HALVES), None)

    def fits(factor: Term) -> bool:
        values = _values_of(factor)
        return _widens_exactly(factor.dtype, dtype_of(half)) or max(-values.low, values.high) <= _EXACT_INTEGERS

    return [terms.apply(Kind.CAST, factor, result=half) if half and fits(factor) else factor for factor in both]


def _values_of(term: Term, depth: int = 4) -> Interval:
    """Unbounded, unless it is known to be an integer."""
    if term.number is not None and term.number % 1 == 0:
        return Interval(int(term.number), int(term.number))
    if term.dtype.bits <= 8 and not term.dtype.is_float:
        return Interval(*term.dtype.limits)
    if term.kind is Kind.AND and (masks := [x.detail for x in term.operands if (x.number or 0) > 0]):
        return Interval(0, masks[0])
    if not depth or term.dtype not in (DType.I32, DType.F32) or term.kind not in _KEEP_INTEGERS:
        return Interval()
    first, *others = (_values_of(operand, depth - 1) for operand in term.operands)
    if term.kind in (Kind.ADD, Kind.SUB):
        return first + others[0] if term.kind is Kind.ADD else first - others[0]
    return first if term.kind is Kind.CAST else Interval(min(first.low, 0), max(first.high, 0))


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
        return (own.kind is Kind.MUL or is_quotient) and not over.isdisjoint(own.dimensions)

    def enters(own: Term) -> bool:
        return splits(own) or (own.kind in (Kind.NEG, Kind.CAST) and own.type == term.type)

    return factors_of(terms.rewritten([term], as_product, enters)[0], splits)


def _pair(terms: Terms, total: Term) -> tuple[Factors, _Scalings] | None:
    """The two factors that vary fastest along the depth, and the others, if it has any and they may move."""
    over = total.detail.dimensions
    mask, term = (None, total.operands[0]) if totals_in(total.operands) else unmasked(total.operands[0], 0)
    found = _spread(terms, term, over)

    def is_fine(factor: Term, dimension: int) -> bool:
        return dimension in factor.dimensions and divisor_of(terms, [factor], dimension) is None

    pairs = ([n for n, (_, factor) in enumerate(found) if is_fine(factor, d)] for d in sorted(over, reverse=True))
    pair = next((own for own in pairs if len(own) == 2 and all(found[n][0] is Kind.MUL for n in own)), None)
    if pair is None or len(found) == 2:
        return None
    left, right = _narrowed_pair(terms, [found[n][1] for n in pair])
    scalings = [each for n, each in enumerate(found) if n not in pair]
    sizes = {left.dtype.size_bytes, right.dtype.size_bytes}
    may_move = not total.dtype.is_float or sizes == {1} or left.dtype in _HALVES or right.dtype in _HALVES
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
    return factor.dtype.is_packed or source.dtype.is_packed or _values_of(source).fits(16)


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
    type_ = total.type
    if total.dtype.is_float and not any(factor.dtype.is_float for factor in factors.both):
        if most_terms <= _MOST_INTEGER_TERMS:
            type_ = scalar_type(DType.I32)
        else:
            both = [terms.apply(Kind.CAST, x, result=scalar_type(DType.BF16)) for x in factors.both]
            factors = Factors(both, True, factors.mask)
    has_terms: Term | None = terms.truth()
    if factors.mask is not None:
        has_terms = Ranges(terms, max(over), []).holds_somewhere(factors.mask, depths[0])
    elif doubtful := [depth for depth in depths if region.facts.interval(depth).low < 1]:
        has_terms = terms.apply(Kind.GT, terms.value(reduce(indices.minimum, doubtful)), terms.constant(0))
    if has_terms is None:
        return None
    inner = _narrow(terms, terms.total(Kind.ADD, factors.summed(terms, type_), over - blocks), factors)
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
