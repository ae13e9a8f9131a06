"""The functions that `tree.Applied` can name: the built-ins, and those of Python's operators that differ from ours."""

from collections.abc import Callable

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dtypes import DType
from texpr_mlir.frontend.builder.arithmetic import apply, convert, logical
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import Computed, Literal, Scalar, adapts, known_number, operation_type, widened
from texpr_mlir.frontend.translate.builtins import BUILTINS

_GREATEST_UNROLLED_POWER = 64


def _adapting(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    """A float made of integers and literals takes the precision of what it meets, as Python's do among NumPy's."""

    def adapting(b: Emitter, *operands: Scalar) -> Scalar:
        result = function(b, *operands)
        is_open = all(adapts(operand) or not operand.dtype.is_float for operand in operands)
        if not is_open or not result.dtype.is_float or adapts(result):
            return result

        def remake(wanted: DType) -> Scalar:
            dtype = widened(wanted) if wanted.is_float else DType.F64
            wider = [operand if isinstance(operand, Literal) else convert(b, operand, dtype) for operand in operands]
            return convert(b, function(b, *wider), wanted)

        if isinstance(result, Computed):
            return Computed(result.value, result.dtype, remake)
        number = known_number(remake(DType.F64))
        return result if number is None else Literal(number, b.place, is_computed=True)

    return adapting


def _true_divide(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    return apply(b, Kind.DIV, x if y.dtype.is_float else _float(b, x), y)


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
    if isinstance(x, Literal):
        return Literal(float(x.number), x.place)
    return convert(b, x, widened(x.dtype) if x.dtype.is_float else DType.F32)


_PYTHONS: dict[str, Callable[..., Scalar]] = {
    "+": lambda b, x, y: apply(b, Kind.ADD, x, y),
    "-": lambda b, x, y: apply(b, Kind.SUB, x, y),
    "*": lambda b, x, y: apply(b, Kind.MUL, x, y),
    "/": _true_divide,
    "//": _floor_divide,
    "**": _power,
    "~": _invert,
    "float": _float,
}
_BUILT_IN = {name: builtin.function for name, builtin in BUILTINS.items()}

FUNCTIONS = {name: _adapting(function) for name, function in (_BUILT_IN | _PYTHONS).items()}
