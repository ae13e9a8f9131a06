"""Operators, built-ins and conversions on scalars."""

import math
from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import scalar_type
from texpr_mlir.frontend.builder import precision
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.numbers import COMPARISONS, converted, fold_floats, fold_integers
from texpr_mlir.frontend.builder.scalars import (
    FALSE,
    Computed,
    Constant,
    Literal,
    Scalar,
    Symbolic,
    adapts,
    known_number,
    operation_type,
    widened,
)
from texpr_mlir.frontend.builder.symbols import may_wrap
from texpr_mlir.frontend.wording import error

BITWISE = frozenset({Kind.AND, Kind.OR, Kind.XOR})
_INTEGERS_ONLY = BITWISE | {Kind.NOT, Kind.SHL, Kind.SHR, Kind.CDIV, Kind.TILES, Kind.POPCOUNT, Kind.CLZ}
_ANY_NUMBER = {Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.REM, Kind.NEG, Kind.ABS, Kind.MIN, Kind.MAX, *COMPARISONS}
_SPELLINGS = {Kind.AND: "&", Kind.OR: "|", Kind.XOR: "^", Kind.NOT: "~", Kind.SHL: "<<", Kind.SHR: ">>"}


def emit(b: Emitter, scalar: Scalar) -> ir.Value:
    """The scalar as a value of its `dtype`."""
    if isinstance(scalar, Computed):
        return scalar.value
    number = known_number(adapt(b, scalar, scalar.dtype))
    if number is not None:
        return build.constant(converted(number, scalar.dtype), scalar_type(scalar.dtype))
    assert isinstance(scalar, Symbolic)
    return build.cast(b.value(scalar.poly), scalar_type(scalar.dtype))


def convert(b: Emitter, scalar: Scalar, dtype: DType) -> Scalar:
    """An explicit conversion."""
    if isinstance(scalar, Symbolic) and scalar.dtype is dtype:
        return scalar
    if (number := (precision.exact_number if dtype is DType.F64 else known_number)(scalar)) is not None:
        return Constant(converted(number, dtype), dtype)
    if isinstance(scalar, Symbolic):
        if dtype is DType.BOOL:
            return _condition(b.algebra.apply(Kind.NE, scalar.poly, Poly(0)))
        return Computed(build.cast(b.value(scalar.poly), scalar_type(dtype)), dtype)
    assert isinstance(scalar, Computed)
    if scalar.recipe and dtype.is_float and (dtype is DType.F64) != (scalar.dtype is DType.F64):
        again = precision.worked_again(scalar, widened(dtype), lambda part: emit(b, convert(b, part, widened(dtype))))
        return convert(b, again, dtype)
    if scalar.remake and dtype is not scalar.dtype:
        return scalar.remake(dtype)
    return Computed(build.cast(scalar.value, scalar_type(dtype)), dtype)


def cast(b: Emitter, scalar: Scalar, dtype: DType) -> Scalar:
    """`T(x)`. In a schedule it is an op even where it could fold, and `i64(i)` is no longer an index."""
    if not b.verbatim or (isinstance(scalar, Computed) and scalar.remake):
        return convert(b, scalar, dtype)
    if isinstance(scalar, Symbolic) and known_number(scalar) is None:
        return Computed(build.cast(b.value(scalar.poly), scalar_type(dtype)), dtype)
    return Computed(emit(b, convert(b, scalar, dtype)), dtype)


def to_index(b: Emitter, scalar: Scalar) -> Scalar:
    """`index(x)`: arithmetic on it is that of indices, which proofs can follow."""
    if isinstance(scalar, Symbolic) and scalar.dtype is DType.I64:
        return scalar
    number = known_number(scalar)
    return Symbolic(b.data_index(build.index(number) if isinstance(number, int) else emit(b, scalar)))


def adapt(b: Emitter, scalar: Scalar, dtype: DType) -> Scalar:
    """The conversion of an operand to the type of its operation, which a literal must fit."""
    if isinstance(scalar, Literal) and not _fits(scalar, dtype):
        wider = "f64" if dtype.is_float else "u64" if scalar.number >= 2**63 else "i64"
        raise error(
            scalar.place or b.place,
            f"the literal {scalar.number} does not fit `{dtype}`",
            help=f"give it a type that holds it: `{wider}({scalar.number})`",
        )
    return convert(b, scalar, dtype)


def stored(b: Emitter, scalar: Scalar, dtype: DType) -> Scalar:
    """The conversion that a write makes. A literal that does not fit `dtype` first takes its own type."""
    if isinstance(scalar, Literal) and not _fits(scalar, dtype):
        scalar = adapt(b, scalar, scalar.dtype)
    return convert(b, scalar, dtype)


def _fits(literal: Literal, dtype: DType) -> bool:
    if literal.is_computed or isinstance(literal.number, float) != dtype.is_float:
        return True
    if dtype.is_float:
        return math.isfinite(converted(literal.number, dtype)) or not math.isfinite(literal.number)
    return dtype.limits[0] <= literal.number <= dtype.limits[1]


def settled(b: Emitter, scalar: Scalar) -> Scalar:
    """The scalar as a variable holds it: with a type that no longer adapts, unless it is a float of Python's."""
    if adapts(scalar) and (scalar.dtype is DType.F64 or (isinstance(scalar, Computed) and scalar.is_provisional)):
        return scalar
    fixed = adapt(b, scalar, scalar.dtype)
    if scalar.dtype is not DType.F32 or b.verbatim or not precision.is_open(scalar):
        return fixed
    if isinstance(fixed, Computed) and isinstance(scalar, Computed):
        return replace(fixed, recipe=scalar.recipe)
    return replace(fixed, exact=precision.exact_number(scalar)) if isinstance(fixed, Constant) else fixed


def _whole(scalar: Scalar) -> Scalar:
    return (scalar.whole if isinstance(scalar, Computed) else None) or scalar


def truth(b: Emitter, scalar: Scalar) -> Scalar:
    return convert(b, scalar, DType.BOOL)


def as_index(b: Emitter, scalar: Scalar, what: str = "an index", name: str = "...") -> Poly:
    scalar = _whole(scalar)
    if scalar.dtype.is_float:
        raise b.error(f"{what} must be an integer, but this is `{scalar.dtype}`", help="convert it with `i32(...)`")
    if scalar.dtype is DType.U64 and not b.verbatim:  # Indices are signed, and a vast one must not turn negative.
        scalar = apply(b, Kind.MIN, scalar, Literal(DType.I64.limits[1]))
    poly = _poly(adapt(b, scalar, DType.I64) if isinstance(scalar, Literal) else scalar)
    return b.data_index(emit(b, scalar), name) if poly is None else poly


def _poly(scalar: Scalar) -> Poly | None:
    if isinstance(scalar, Symbolic):
        return scalar.poly if scalar.dtype is DType.I64 else None
    number = known_number(scalar)
    return Poly(int(converted(number, DType.I64))) if isinstance(number, int) else None


def _polys(b: Emitter, operands: Sequence[Scalar]) -> list[Poly] | None:
    """The operands as polynomials, if the operation is one among sizes, indices and constants."""
    if any(isinstance(operand, Symbolic) for operand in operands) and operation_type(operands) is DType.I64:
        polys = [_poly(adapt(b, item, DType.I64) if isinstance(item, Literal) else item) for item in operands]
        if all(poly is not None for poly in polys):
            return [poly for poly in polys if poly is not None]
    return None


def _condition(poly: Poly) -> Scalar:
    return Symbolic(poly, DType.BOOL) if poly.constant is None else Constant(poly.constant, DType.BOOL)


def logical(b: Emitter, kind: Kind, *operands: Scalar) -> Scalar:
    """`and`, `or`, `xor` or `not` on the truth of operands that have all been evaluated."""
    operands = tuple(truth(b, operand) for operand in operands)
    numbers = [known_number(operand) for operand in operands]
    if kind is Kind.NOT and numbers[0] is not None:
        return Constant(int(not numbers[0]), DType.BOOL)
    for number, other in zip(numbers, reversed(operands), strict=True):
        if number is not None and kind is Kind.XOR:
            return logical(b, Kind.NOT, other) if number else other
        if number is not None:
            return other if bool(number) == (kind is Kind.AND) else Constant(number, DType.BOOL)
    polys = [operand.poly for operand in operands if isinstance(operand, Symbolic)]
    if len(polys) == len(operands):
        return Symbolic(b.algebra.opaque(kind, *polys), DType.BOOL)
    return Computed(build.elemwise(kind, *(emit(b, operand) for operand in operands)), DType.BOOL)


def check_integer(b: Emitter, kind: Kind, dtype: DType) -> None:
    if kind in _INTEGERS_ONLY and dtype.is_float:
        raise b.error(f"`{_SPELLINGS.get(kind, kind.name.lower())}` takes integers, not `{dtype}`")


def apply(b: Emitter, kind: Kind, *operands: Scalar) -> Scalar:
    """An operator or built-in, in the type that its operands call for."""
    if kind in BITWISE and all(operand.dtype is DType.BOOL for operand in operands):
        return logical(b, kind, *operands)
    if b.verbatim and kind in (Kind.EQ, Kind.NE) and all(operand.dtype is DType.BOOL for operand in operands):
        return Computed(build.elemwise(kind, *(emit(b, operand) for operand in operands)), DType.BOOL)
    operands = tuple(map(_whole, operands)) if kind in _INTEGERS_ONLY else operands
    dtype = operation_type(operands)
    check_integer(b, kind, dtype)
    if not dtype.is_float:
        if kind in (Kind.FLOOR, Kind.CEIL, Kind.ROUND):
            return operands[0] if adapts(operands[0]) else convert(b, operands[0], dtype)
        if kind in (Kind.ISNAN, Kind.ISINF):
            return FALSE
        if kind is Kind.FMA:
            return apply(b, Kind.ADD, apply(b, Kind.MUL, *operands[:2]), operands[2])
        if kind not in _ANY_NUMBER and kind not in _INTEGERS_ONLY:
            dtype = DType.F32
        elif (polys := _polys(b, operands)) is not None:
            poly = b.algebra.apply(kind, *polys)
            if b.verbatim or not may_wrap(poly):
                return _condition(poly) if kind in COMPARISONS else Symbolic(poly)
    if (folded := _folded(b, kind, operands, dtype)) is not None:
        return folded
    value = build.elemwise(kind, *(emit(b, adapt(b, operand, dtype)) for operand in operands))
    if kind in COMPARISONS:
        return Computed(value, DType.BOOL)
    provisional = all(map(adapts, operands)) and any(isinstance(o, Computed) and o.is_provisional for o in operands)
    if provisional or not dtype.is_float or b.verbatim:
        return Computed(value, dtype, is_provisional=provisional)
    if not precision.is_pythons(dtype, operands):
        is_open = dtype is DType.F32 and all(map(precision.is_open, operands))
        return Computed(value, dtype, recipe=(kind, operands) if is_open else None)
    wholes = [_whole(operand) for operand in operands]
    whole = apply(b, kind, *wholes) if kind in _ANY_NUMBER and not any(w.dtype.is_float for w in wholes) else None
    recipe = (kind, operands) if precision.suits_f32(kind, operands) else None
    return replace(precision.adapting(value), recipe=recipe, whole=whole)


def _folded(b: Emitter, kind: Kind, operands: Sequence[Scalar], dtype: DType) -> Scalar | None:
    if any(known_number(operand) is None for operand in operands):
        return None
    # Among literals the type is still open, so they are folded in the widest; only counting bits needs it now.
    is_open = all(isinstance(operand, Literal) for operand in operands) and kind not in (Kind.POPCOUNT, Kind.CLZ)
    numbers = [known_number(operand if is_open else adapt(b, operand, dtype)) for operand in operands]
    known = [number for number in numbers if number is not None]
    if dtype.is_float:
        result = fold_floats(kind, [float(number) for number in known])
    else:
        result = fold_integers(kind, [int(number) for number in known], 64 if is_open else dtype.bits)
    if result is None:
        return None
    if kind in COMPARISONS:
        return Constant(int(result), DType.BOOL)
    if precision.is_pythons(dtype, operands):
        return Literal(result, b.place, is_computed=True, is_wide=True)
    if not is_open:
        is_exact = dtype is DType.F32 and not b.verbatim and all(map(precision.is_open, operands))
        exact = (
            fold_floats(kind, [float(n) for o in operands if (n := precision.exact_number(o)) is not None])
            if is_exact
            else None
        )
        return Constant(converted(result, dtype), dtype, exact)
    if isinstance(result, int) and not -(2**63) <= result < 2**64:
        result = converted(result, DType.I64)
    return Literal(result, b.place, is_computed=True)


def choice_type(then: Scalar, otherwise: Scalar) -> DType:
    """Choosing is not arithmetic, so two sides of one type keep it."""
    if then.dtype is otherwise.dtype and not adapts(then) and not adapts(otherwise):
        return then.dtype
    sides = [replace(side, is_computed=True) if isinstance(side, Literal) else side for side in (then, otherwise)]
    return operation_type(sides)


def select(b: Emitter, condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
    """One of two values that have both been evaluated."""
    condition = truth(b, condition)
    sides = then, otherwise
    dtype, polys = choice_type(*sides), _polys(b, sides)
    if (number := known_number(condition)) is not None:
        chosen = then if number else otherwise
        if isinstance(then, Literal) and isinstance(otherwise, Literal) and isinstance(chosen, Literal):
            return replace(chosen, number=float(chosen.number)) if dtype.is_float else chosen
        if chosen.dtype is dtype and dtype.is_float and (dtype is DType.F32 or precision.is_pythons(dtype, sides)):
            return settled(b, chosen)
        return Symbolic(polys[not number]) if polys else adapt(b, chosen, dtype)
    if polys and isinstance(condition, Symbolic):
        return Symbolic(b.algebra.apply(Kind.SELECT, condition.poly, *polys))
    flag = emit(b, condition)
    if polys and b.verbatim:
        return Symbolic(b.data_index(build.elemwise(Kind.SELECT, flag, *map(b.value, polys))))

    def remake(wanted: DType) -> Scalar:
        values = [emit(b, convert(b, side, wanted)) for side in sides]
        return Computed(build.elemwise(Kind.SELECT, flag, *values), wanted)

    value = build.elemwise(Kind.SELECT, flag, *(emit(b, adapt(b, side, dtype)) for side in (then, otherwise)))
    is_open = dtype is DType.F32 and not b.verbatim and all(map(precision.is_open, sides))
    recipe = (Kind.SELECT, (Computed(flag, DType.BOOL), *sides)) if is_open else None
    if not (adapts(then) and adapts(otherwise)):
        return (
            precision.adapting(value) if precision.is_pythons(dtype, sides) else Computed(value, dtype, recipe=recipe)
        )
    if any(isinstance(side, Computed) and side.is_provisional for side in (then, otherwise)):
        return Computed(value, dtype, is_provisional=True)
    literals = (own for side in sides for own in (side.literals if isinstance(side, Computed) else [side]))
    return Computed(
        value, dtype, remake, recipe=recipe, literals=tuple({n for n in literals if isinstance(n, Literal)})
    )


def bitcast(b: Emitter, scalar: Scalar, dtype: DType) -> Scalar:
    if isinstance(scalar, Literal):  # It takes the type of its own kind that has the right width.
        widths = {16: DType.F16, 64: DType.F64} if scalar.dtype.is_float else {}
        own = DType(f"{'i' if scalar.number < 0 else 'u'}{max(dtype.bits, 8)}")
        scalar = adapt(b, scalar, widths.get(dtype.bits, DType.F32) if scalar.dtype.is_float else own)
    if scalar.dtype.bits != dtype.bits:
        raise b.error(
            f"`bitcast` needs types of one width, but `{scalar.dtype}` and `{dtype}` differ",
            help=f"first convert the value to a type of {dtype.bits} bits",
        )
    return Computed(build.elemwise(Kind.BITCAST, emit(b, scalar), result=scalar_type(dtype)), dtype)
