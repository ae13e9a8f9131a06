"""The body of a named op as a typed tree: made from a spec or read from IR, compared, and emitted."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.specs import Expression, Spec
from texpr_mlir.dialect.types import scalar_type

_COMMUTATIVE = frozenset({Kind.ADD, Kind.MUL, Kind.MIN, Kind.MAX, Kind.AND, Kind.OR, Kind.XOR, Kind.EQ, Kind.NE})
_ON_TRUTHS = frozenset({Kind.AND, Kind.OR, Kind.XOR, Kind.NOT})
_TESTS = frozenset({Kind.EQ, Kind.NE, Kind.LT, Kind.LE, Kind.GT, Kind.GE, Kind.ISNAN, Kind.ISINF})
_ALSO_ON_INTEGERS = {Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.REM, Kind.NEG, Kind.ABS, Kind.MIN, Kind.MAX}
_ALSO_ON_INTEGERS |= {Kind.CDIV, Kind.SHL, Kind.SHR, Kind.POPCOUNT, Kind.CLZ, Kind.SELECT, *_ON_TRUTHS, *_TESTS}
_ALSO_ON_INTEGERS -= {Kind.ISNAN, Kind.ISINF}


@dataclass(frozen=True)
class Element:
    """What one of the statement's reads gives."""

    read: int
    dtype: DType


@dataclass(frozen=True)
class Position:
    """An index, used as a value."""

    index: int
    dtype: DType = DType.I64


@dataclass(frozen=True)
class Number:
    """One that `adapts` is a literal that has not yet taken the type of its operation."""

    value: int | float
    dtype: DType
    adapts: bool = False


@dataclass(frozen=True)
class Applied:
    kind: Kind
    operands: tuple["Term", ...]
    dtype: DType


Term = Element | Position | Number | Applied


def arithmetic_type(*dtypes: DType) -> DType:
    """The type in which the language does arithmetic on these.

    >>> [str(arithmetic_type(*map(DType, names.split()))) for names in ("bf16", "i64 f16", "i32 u32", "u8 bool")]
    ['f32', 'f32', 'i64', 'i32']
    """

    def joined(first: DType, second: DType) -> DType:
        if {first, second} == {DType.I32, DType.U32}:
            return DType.I64
        return max(first, second, key=lambda dtype: (dtype.is_float, dtype.bits, not dtype.is_signed))

    return reduce(joined, (d if d.bits >= 32 else DType.F32 if d.is_float else DType.I32 for d in dtypes))


def converted(term: Term, dtype: DType) -> Term:
    if isinstance(term, Number) and not (term.dtype.is_float or dtype.is_float or dtype is DType.BOOL):
        least, greatest = dtype.limits
        return Number((term.value - least) % (greatest - least + 1) + least, dtype)
    if isinstance(term, Number) and term.adapts:
        term = Number(term.value, dtype if dtype in (DType.F32, DType.F64) else term.dtype)
    return term if term.dtype is dtype else Applied(Kind.CAST, (term,), dtype)


def unconverted(term: Term) -> Term:
    return term.operands[0] if isinstance(term, Applied) and term.kind is Kind.CAST else term


def _operation_type(operands: Sequence[Term]) -> DType:
    deciding = [term for term in operands if not (isinstance(term, Number) and term.adapts)] or operands
    dtype = arithmetic_type(*(term.dtype for term in deciding))
    return DType.F32 if not dtype.is_float and any(term.dtype.is_float for term in operands) else dtype


def applied(kind: Kind, *operands: Term) -> Term:
    """With the operands converted as the language would."""
    condition, values = (operands[:1], operands[1:]) if kind is Kind.SELECT else ((), operands)
    dtypes = {term.dtype for term in values}
    keeps_type = (kind in _ON_TRUTHS and dtypes == {DType.BOOL}) or (kind is Kind.SELECT and len(dtypes) == 1)
    dtype = values[0].dtype if keeps_type else _operation_type(values)
    if kind not in _ALSO_ON_INTEGERS and not dtype.is_float:
        dtype = DType.F32
    return Applied(kind, (*condition, *(converted(v, dtype) for v in values)), DType.BOOL if kind in _TESTS else dtype)


def _typed(expression: Expression, reads: Sequence[Term]) -> Term:
    head, first, *rest = expression
    if head == "read":
        return reads[first]
    if head == "index":
        return Position(first)
    if head == "number":
        if not first.lstrip("-").isdigit():
            return Number(float(first), DType.F32, adapts=True)
        number = int(first)
        return Number(number, DType.I32 if abs(number) < 2**31 else DType.I64 if number < 2**63 else DType.U64, True)
    if head == "convert":
        return converted(_typed(rest[0], reads), DType(first))
    return applied(Kind[head.upper()], *(_typed(operand, reads) for operand in (first, *rest)))


def combiner_of(spec: Spec) -> Kind | None:
    return None if spec.combiner is None else Kind[spec.combiner.upper()]


def stored(term: Term, combiner: Kind | None, output: DType | None) -> Term:
    """In the type in which it is combined with the output, or else written. None is an output that takes any type."""
    if combiner is None:
        return converted(term, output or term.dtype)
    return converted(term, applied(combiner, term if output is None else Element(0, output), term).dtype)


def body_of(spec: Spec, reads: Sequence[Term], output: DType | None) -> Term:
    """The right side of an expanded spec, given a term for each of its reads."""
    return stored(_typed(spec.body, reads), combiner_of(spec), output)


def rewritten(term: Term, leaf: Callable[[Term], Term]) -> Term:
    if isinstance(term, Applied):
        return replace(term, operands=tuple(rewritten(operand, leaf) for operand in term.operands))
    return leaf(term)


def fingerprint(term: Term) -> Hashable:
    """Equal for terms that differ only in the order of commutative operands."""
    if isinstance(term, Number):  # As the type holds it, and as text, so that a NaN equals itself.
        exact = ir.FloatAttr.get(scalar_type(term.dtype), term.value).value if term.dtype.is_float else term.value
        return term.dtype, repr(exact)
    if not isinstance(term, Applied):
        return term
    operands = [fingerprint(operand) for operand in term.operands]
    return term.kind, term.dtype, frozenset(operands) if term.kind in _COMMUTATIVE else tuple(operands)


def emit(term: Term, elements: Sequence[ir.Value], index_at: Callable[[int], ir.Value]) -> ir.Value:
    if isinstance(term, Element):
        return build.cast(elements[term.read], scalar_type(term.dtype))
    if isinstance(term, Position):
        return build.cast(index_at(term.index), scalar_type(term.dtype))
    if isinstance(term, Number):
        return build.constant(term.value, scalar_type(term.dtype))
    operands = [emit(operand, elements, index_at) for operand in term.operands]
    return build.elemwise(term.kind, *operands, result=scalar_type(term.dtype))
