"""Find the narrowest type that holds every value of a factor exactly. In doubt, a factor keeps its type.

`c ? x : 0`, `clamp(x, 0, 6)`, `floor(x)` and `x * keep` have the values of `x`'s type, and `w - 8` those of a byte.
"""

import math
import operator
from collections.abc import Callable, Sequence

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below
from texpr_mlir.transforms.terms.running import LARGEST

HALVES, BYTES = (DType.F16, DType.BF16), (DType.I8, DType.U8)
_DIGITS = {DType.F16: (11, -24), DType.BF16: (8, -133)}  # How many, and the exponent of the least.
_KEEP_VALUES = (Kind.SELECT, Kind.NEG, Kind.ABS, Kind.MIN, Kind.MAX, Kind.FLOOR, Kind.CEIL, Kind.ROUND)
_MOST_STEPS = 6
_OF_INTEGERS: dict[Kind | Form, Callable[..., Interval]] = {
    Kind.CAST: lambda a: a,
    Kind.ADD: operator.add,
    Kind.SUB: operator.sub,
    Kind.MUL: operator.mul,
    Kind.MIN: Interval.min,
    Kind.MAX: Interval.max,
    Kind.NEG: lambda a: Interval(0, 0) - a,
    Kind.ABS: lambda a: Interval.around(0, abs(a.low), abs(a.high)),
    Kind.SHR: lambda a, _: Interval.around(0, a.low, a.high),
    Kind.SELECT: lambda a, b: Interval.around(a.low, a.high, b.low, b.high),
}


def _values(term: Term, operands: Sequence[Term]) -> Sequence[Term]:
    return operands[1:] if term.kind is Kind.SELECT else operands


def integers_of(term: Term, steps: int = _MOST_STEPS) -> Interval | None:
    """Its least and greatest value, if it is known to be whole."""
    if term.number is not None:
        return Interval.around(int(term.number)) if term.number % 1 == 0 and abs(term.number) < 2**31 else None
    if term.dtype.bits > 32:
        return None
    whole = None if term.dtype.is_float else Interval(*term.dtype.limits)
    if term.kind is Kind.AND and (masks := [x.detail for x in term.operands if (x.number or 0) > 0]):
        return Interval(0, masks[0])
    if not steps or term.kind not in _OF_INTEGERS or term.dtype not in (DType.I32, DType.F32, *HALVES):
        return whole
    given = [integers_of(operand, steps - 1) for operand in _values(term, term.operands)]
    found = None if None in given else _OF_INTEGERS[term.kind](*given)
    return found if found and _holds_integers(term.dtype, found) else whole


def _holds_integers(dtype: DType, values: Interval) -> bool:
    most = 2 ** (_DIGITS[dtype][0] if dtype in HALVES else 24)
    least, greatest = (-most, most) if dtype.is_float else dtype.limits
    return least <= values.low and values.high <= greatest


def is_sign(term: Term) -> bool:
    """Whether it is always 0, 1 or -1."""
    return (values := integers_of(term)) is not None and values.low >= -1 and values.high <= 1


def _holds_number(half: DType, number: float) -> bool:
    """
    >>> [_holds_number(DType.BF16, number) for number in (6, 0.1, 257, -math.inf)], _holds_number(DType.F16, 2**-25)
    ([True, False, False, True], False)
    """
    digits, least = _DIGITS[half]
    unit = 2.0 ** max(math.frexp(number)[1] - digits, least)
    return math.isinf(number) or (abs(number) <= LARGEST[half] and number % unit == 0)


def _widens_exactly(narrow: DType, wide: DType) -> bool:
    if narrow.bits >= wide.bits or wide.is_for_storage:
        return False
    if narrow.is_float:
        return wide.is_float and LARGEST[narrow] <= LARGEST[wide]
    return narrow.bits <= 8 < wide.bits if wide.is_float else wide.is_signed or not narrow.is_signed


def _keeps_values(term: Term) -> bool:
    """Whether a type of 16 bits that holds its operands holds it too."""
    if term.kind is Kind.CAST:
        return not term.operands[0].is_index and _widens_exactly(term.operands[0].dtype, term.dtype)
    is_signed = term.kind is Kind.MUL and any(map(is_sign, term.operands))
    return (is_signed or term.kind in _KEEP_VALUES) and term.dtype is DType.F32


def fits(root: Term, dtype: DType) -> bool:
    """`dtype` is one of the `HALVES` or the `BYTES`."""
    fitting = set[Term]()
    for term in below([root], lambda term: dtype in HALVES and _keeps_values(term)):
        if term.number is not None and dtype in HALVES:
            holds = _holds_number(dtype, term.number)
        else:
            holds = term.dtype is dtype or _widens_exactly(term.dtype, dtype)
            holds |= (values := integers_of(term)) is not None and _holds_integers(dtype, values)
        if holds or (dtype in HALVES and _keeps_values(term) and fitting.issuperset(_values(term, term.operands))):
            fitting.add(term)
    return root in fitting


def converted(terms: Terms, term: Term, dtype: DType) -> Term:
    if term.number is not None:
        return terms.constant(term.number, scalar_type(dtype))
    return terms.apply(Kind.CAST, term, result=scalar_type(dtype))


def narrowed(terms: Terms, root: Term) -> Term:
    """The same values, in the type of what they are made from."""

    def change(term: Term, operands: list[Term]) -> Term:
        if term.kind is Kind.CAST:
            return operands[0]
        values = _values(term, operands)
        half = next((value.dtype for value in values if value.dtype in HALVES), None)
        if half is None or not all(fits(value, half) for value in values):
            return term
        if term.kind is not Kind.SELECT:
            return converted(terms, term, half)
        test, (kept, other) = term.operands[0], (converted(terms, value, half) for value in values)
        return zero_unless(terms, test, kept) if other.is_zero else terms.apply(Kind.SELECT, test, kept, other)

    return terms.rewritten([root], change, _keeps_values)[0]


def narrowed_pair(terms: Terms, factors: Sequence[Term], total: DType) -> list[Term]:
    """Beside a factor of 16 bits, the other takes that type. Two wide ones narrow only if both can."""
    both = [narrowed(terms, factor) for factor in factors]
    if half := next((factor.dtype for factor in both if factor.dtype in HALVES), None):
        return [converted(terms, factor, half) if fits(factor, half) else factor for factor in both]
    return both if all(factor.dtype.size_bytes == 1 for factor in both) else for_tensor_cores(terms, both, total)


def for_tensor_cores(terms: Terms, factors: Sequence[Term], total: DType) -> list[Term]:
    """In the types that every GPU's tensor cores take for a sum of this type, if all fit those."""
    types = (DType.BF16,) if total.is_float else BYTES
    narrow = [converted(terms, x, own) for x in factors if (own := next((t for t in types if fits(x, t)), None))]
    return narrow if len(narrow) == len(factors) else list(factors)


def zero_unless(terms: Terms, condition: Term, term: Term) -> Term:
    """In a form that `cp.async` can load, if the term is a read."""
    if condition.number is None and term.kind is Form.READ:
        both = terms.all_of([*([] if term.condition is condition else [term.condition]), condition])
        return terms.read(term.detail, term.indices, term.pad, both)
    if condition.number is None and term.kind is Kind.CAST and not term.operands[0].is_index:  # Two round in one step.
        return terms.like(term, [zero_unless(terms, condition, term.operands[0])])
    return terms.apply(Kind.SELECT, condition, term, terms.constant(0, term.type))
