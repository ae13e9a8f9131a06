"""The functions that `tree.Applied` can name: the built-ins, and those of Python's operators that differ from ours."""

from collections.abc import Callable

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dtypes import DType
from texpr_mlir.frontend.builder.arithmetic import apply, convert, logical
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import Computed, Literal, Scalar, known_number, operation_type, widened
from texpr_mlir.frontend.translate.builtins import BUILTINS

_GREATEST_UNROLLED_POWER = 64


def _like_a_literal(make: Callable[[DType], Scalar], b: Emitter) -> Scalar:
    """A float made from integers takes the precision of what it meets, as a Python float does among NumPy's."""

    def remake(wanted: DType) -> Scalar:
        return convert(b, make(widened(wanted) if wanted.is_float else DType.F64), wanted)

    exact = make(DType.F64)
    if (number := known_number(exact)) is not None:
        return Literal(number, b.place, is_computed=True)
    usual = make(DType.F32)
    assert isinstance(usual, Computed)
    return Computed(usual.value, DType.F32, remake)


def _true_divide(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    if x.dtype.is_float or y.dtype.is_float:
        return apply(b, Kind.DIV, x, y)
    return _like_a_literal(lambda dtype: apply(b, Kind.DIV, convert(b, x, dtype), convert(b, y, dtype)), b)


def _floor_divide(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    if not (x.dtype.is_float or y.dtype.is_float):
        return apply(b, Kind.DIV, x, y)
    # Not `floor(x / y)`: the quotient can round up to a whole number, as in `1 // 0.1`, which is 9.
    return apply(b, Kind.ROUND, apply(b, Kind.DIV, apply(b, Kind.SUB, x, apply(b, Kind.REM, x, y)), y))


def _power(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    count, dtype = known_number(y), operation_type([x, y])
    if isinstance(count, int) and 0 <= count <= _GREATEST_UNROLLED_POWER:
        total = x if count else convert(b, Literal(1), dtype)
        for bit in f"{count:b}"[1:]:
            total = apply(b, Kind.MUL, total, total)
            total = apply(b, Kind.MUL, total, x) if bit == "1" else total
        return total
    if dtype.is_float or (count is not None and count < 0):
        return apply(b, Kind.POW, x, y)
    exact = apply(b, Kind.POW, convert(b, x, DType.F64), convert(b, y, DType.F64))
    return convert(b, apply(b, Kind.ROUND, exact), dtype)


def _invert(b: Emitter, x: Scalar) -> Scalar:
    return logical(b, Kind.NOT, x) if x.dtype is DType.BOOL else apply(b, Kind.NOT, x)


def _float(b: Emitter, x: Scalar) -> Scalar:
    if x.dtype.is_float:
        return convert(b, x, widened(x.dtype))
    return _like_a_literal(lambda dtype: convert(b, x, dtype), b)


FUNCTIONS: dict[str, Callable[..., Scalar]] = {name: builtin.function for name, builtin in BUILTINS.items()} | {
    "/": _true_divide,
    "//": _floor_divide,
    "**": _power,
    "~": _invert,
    "float": _float,
}
