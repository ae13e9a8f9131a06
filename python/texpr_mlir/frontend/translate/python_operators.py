"""The functions that `tree.Applied` can name: the built-ins, and those of Python's operators that differ from ours."""

from collections.abc import Callable
from dataclasses import replace

from mlir import ir

from texpr_mlir.analysis.bounds import range_of
from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.types import is_index
from texpr_mlir.frontend.builder import precision
from texpr_mlir.frontend.builder.arithmetic import apply, convert, emit, logical, select
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import (
    Computed,
    Literal,
    Scalar,
    Symbolic,
    adapts,
    known_number,
    operation_type,
    widened,
)
from texpr_mlir.frontend.builder.symbols import is_at_least
from texpr_mlir.frontend.translate.builtins import BUILTINS

_GREATEST_UNROLLED_POWER = 64
_TAKE_INTEGERS = frozenset(
    {"abs", "min", "max", "floor", "ceil", "round", "trunc", "relu", "isnan", "isinf", "random", "uniform"}
)


def _float(b: Emitter, x: Scalar) -> Scalar:
    """An integer becomes one of Python's floats, which takes the precision of the data that it meets."""
    if x.dtype.is_float:
        return x if adapts(x) else convert(b, x, widened(x.dtype))
    if (number := known_number(x)) is not None:
        return Literal(float(number), b.place, is_wide=True)
    value = emit(b, convert(b, x, DType.F64))
    if isinstance(x, Computed) and x.is_provisional:
        return Computed(value, DType.F64, is_provisional=True)
    return Computed(value, DType.F64, lambda wanted: convert(b, x, wanted))


def _on_floats(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    def floating(b: Emitter, *operands: Scalar) -> Scalar:
        has_float = any(operand.dtype.is_float for operand in operands)
        return function(b, *(operand if has_float else _float(b, operand) for operand in operands))

    return floating


def _floor_divide(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    if not (x.dtype.is_float or y.dtype.is_float):
        return apply(b, Kind.DIV, x, y)
    # Not `floor(x / y)`: the quotient can round up to a whole number, as in `1 // 0.1`, which is 9.
    result = apply(b, Kind.ROUND, apply(b, Kind.DIV, apply(b, Kind.SUB, x, apply(b, Kind.REM, x, y)), y))
    wholes = [(operand.whole if isinstance(operand, Computed) else None) or operand for operand in (x, y)]
    if isinstance(result, Computed) and not any(whole.dtype.is_float for whole in wholes):
        return replace(result, whole=apply(b, Kind.DIV, *wholes))
    return result


def _power(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    count, dtype = known_number(y), operation_type([x, y])
    if isinstance(count, int) and 0 <= count <= _GREATEST_UNROLLED_POWER:
        total = x if count else convert(b, Literal(1), dtype)
        for bit in f"{count:b}"[1:]:
            total = apply(b, Kind.MUL, total, total)
            total = apply(b, Kind.MUL, total, x) if bit == "1" else total
        return total
    if dtype.is_float or (count is not None and count < 0):
        return _on_floats(BUILTINS["pow"].function)(b, x, y)
    return _whole_power(b, x, y, dtype)


def _whole_power(b: Emitter, x: Scalar, y: Scalar, dtype: DType) -> Scalar:
    """By squaring, in the 7 steps after which any power but those of 0, 1 and -1 has overflowed."""
    if known_number(x) == 2:
        return apply(b, Kind.SHL, convert(b, Literal(1), dtype), y)
    total, square = convert(b, Literal(1), dtype), convert(b, x, dtype)
    count = apply(b, Kind.MIN, y, apply(b, Kind.OR, apply(b, Kind.AND, y, Literal(1)), Literal(64)))
    for bit in range(7):
        total = select(b, apply(b, Kind.AND, count, Literal(1 << bit)), apply(b, Kind.MUL, total, square), total)
        square = apply(b, Kind.MUL, square, square)
    return total


def _pythons_power(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    """Of Python's own integers, a negative power is a float. NumPy refuses one."""
    whole = _power(b, x, y)
    if whole.dtype.is_float or known_number(y) is not None or _is_natural(b, y):
        return whole
    # `pow` may be an ulp off, where a whole power must be exact.
    power = apply(b, Kind.POW, _float(b, x), y)
    exact = select(b, apply(b, Kind.LT, apply(b, Kind.ABS, power), Literal(2.0**62, is_wide=True)), whole, power)
    value = emit(b, select(b, apply(b, Kind.LT, y, Literal(0)), power, exact))
    return replace(precision.adapting(value), whole=whole)


def _is_natural(b: Emitter, y: Scalar) -> bool:
    """Whether it is evidently not negative, as `N - 1 - i` is in a loop over `range(N)`."""
    if not isinstance(y, Symbolic) or y.dtype is DType.BOOL:
        return y.dtype.limits[0] == 0
    if is_at_least(y.poly, 0):
        return True
    least = poly_of(b.value(y.poly))
    while index := next((atom for atom in least.atoms() if range_of(atom) and least.coefficient(atom)), None):
        (lower, upper), factor = range_of(index) or (0, 0), least.coefficient(index) or 0
        least += factor * ((poly_of(lower) if factor > 0 else poly_of(upper) - 1) - Poly.atom(index))
    sizes = (isinstance(atom, ir.Value) and is_index(atom) and as_argument(atom) for atom in least.atoms())
    return all(sizes) and all(factor >= 0 for factor in least.terms.values())


def _on_truths(kind: Kind, otherwise: Kind) -> Callable[..., Scalar]:
    """NumPy's truth values stay truth values, where Python's count as 0 and 1."""

    def function(b: Emitter, *operands: Scalar) -> Scalar:
        are_truths = all(operand.dtype is DType.BOOL for operand in operands)
        return logical(b, kind, *operands) if are_truths else apply(b, otherwise, *operands)

    return function


def _add_unless_truths(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    if x.dtype is DType.BOOL and y.dtype is DType.BOOL:
        note = "`True + True` is 2 for Python's own, and `True` for NumPy's, and these could be either"
        raise b.error("this sum of two truth values is ambiguous", note, help="write `int(a) + int(b)`, or `a | b`")
    return apply(b, Kind.ADD, x, y)


FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    **{name: own.function if name in _TAKE_INTEGERS else _on_floats(own.function) for name, own in BUILTINS.items()},
    "/": _on_floats(lambda b, x, y: apply(b, Kind.DIV, x, y)),
    "//": _floor_divide,
    "**": _pythons_power,
    "~": lambda b, x: apply(b, Kind.NOT, x),
    "float": _float,
    "like": lambda b, x, model: x if model.dtype.is_float else convert(b, x, model.dtype),
    "numpy +": _on_truths(Kind.OR, Kind.ADD),
    "numpy *": _on_truths(Kind.AND, Kind.MUL),
    "numpy ~": _on_truths(Kind.NOT, Kind.NOT),
    "numpy **": _power,
    "either +": _add_unless_truths,
}
