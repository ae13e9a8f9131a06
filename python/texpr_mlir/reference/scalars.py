"""Each `Kind` of `texpr.elemwise`, on NumPy scalars and arrays. Callers silence NumPy's floating-point warnings."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.narrow_floats import saturated
from texpr_mlir.dialect.ops import Kind

_erf, _erfc = np.frompyfunc(math.erf, 1, 1), np.frompyfunc(math.erfc, 1, 1)


def numpy_type(dtype: DType) -> np.dtype:
    return np.dtype(getattr(ml_dtypes, dtype.numpy_name, dtype.numpy_name))


_DTYPES = {numpy_type(dtype): dtype for dtype in DType}


def cast(value: Any, target: np.dtype) -> Any:
    """The language's conversion."""
    if value.dtype == target:
        return value
    source, wanted = _DTYPES[value.dtype], _DTYPES[target]
    if source.is_float and source.bits < 32:
        value = value.astype(np.float32)
    elif source.is_packed:
        value = value.astype(np.int8)
    if wanted is DType.BOOL:
        return value != 0
    if not wanted.is_float:
        return _truncated(value, wanted, target) if source.is_float else value.astype(target)
    if wanted.bits >= 32:
        return value.astype(target)
    value = _sticky_f32(value)
    return saturated(value, target) if wanted.bits <= 8 else value.astype(target)


def _truncated(value: Any, wanted: DType, target: np.dtype) -> Any:
    least, greatest = wanted.limits
    value = value.astype(np.float64)
    too_great = value >= float(greatest + 1)  # A power of two, so exact where `greatest` may not be.
    whole = np.where(too_great | np.isnan(value), 0, np.maximum(value, float(least))).astype(target)
    return np.where(too_great, target.type(greatest), whole)


def _sticky_f32(value: Any) -> Any:
    """Round to the odd neighbour in f32, after which rounding to a narrower float is as if done in one step."""
    rounded = value.astype(np.float32)
    if value.dtype == np.float32:
        return rounded
    exact = value.astype(np.longdouble if value.dtype.itemsize == 8 and value.dtype.kind in "iu" else np.float64)
    moves = (exact != rounded) & np.isfinite(rounded) & (np.asarray(rounded).view(np.uint32) & 1 == 0)
    towards = np.where(exact > rounded, np.float32(np.inf), np.float32(-np.inf))
    return np.where(moves, np.nextafter(rounded, towards), rounded)


def bitcast(value: Any, target: np.dtype) -> Any:
    return np.asarray(value).view(target)


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else np.floor_divide(a, b)  # For integers NumPy too gives 0 for `a // 0`.


def _divide_up(a: Any, b: Any) -> Any:
    return np.floor_divide(a, b) + (np.remainder(a, b) != 0).astype(a.dtype)


def _unsigned(value: Any) -> Any:
    return value.astype(f"u{value.dtype.itemsize}")


def _shift(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy shifts everything out for a count that is at least the width, but leaves a negative one unspecified."""

    def shift(value: Any, count: Any) -> Any:
        return function(value, np.minimum(_unsigned(count), 8 * value.dtype.itemsize).astype(value.dtype))

    return shift


def _leading_zeros(value: Any) -> Any:
    smeared, bits = _unsigned(value), 8 * value.dtype.itemsize
    for shift in range(bits.bit_length() - 1):
        smeared = smeared | (smeared >> (1 << shift))
    return (bits - np.bitwise_count(smeared)).astype(value.dtype)


def _in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    def rounded(*operands: Any) -> Any:
        result = function(*(operand.astype(np.float64) for operand in operands))
        return np.asarray(result, np.float64).astype(operands[0].dtype)

    return rounded


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def _fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    return (a.astype(wide) * b.astype(wide) + c.astype(wide)).astype(a.dtype)


COMBINERS: dict[Kind, np.ufunc] = {
    Kind.ADD: np.add,
    Kind.MUL: np.multiply,
    Kind.MIN: np.minimum,
    Kind.MAX: np.maximum,
    Kind.AND: np.bitwise_and,
    Kind.OR: np.bitwise_or,
    Kind.XOR: np.bitwise_xor,
}

_TRANSCENDENTAL: dict[Kind, Callable[..., Any]] = {
    Kind.EXP: np.exp,
    Kind.EXP2: np.exp2,
    Kind.EXPM1: np.expm1,
    Kind.POW: np.power,
    Kind.LOG: np.log,
    Kind.LOG2: np.log2,
    Kind.LOG1P: np.log1p,
    Kind.SIN: np.sin,
    Kind.COS: np.cos,
    Kind.ATAN2: np.arctan2,
    Kind.TANH: np.tanh,
    Kind.ERF: _erf,
    Kind.ERFC: _erfc,
    Kind.TAN: np.tan,
    Kind.ASIN: np.arcsin,
    Kind.ACOS: np.arccos,
    Kind.ATAN: np.arctan,
    Kind.SINH: np.sinh,
    Kind.COSH: np.cosh,
    Kind.CBRT: np.cbrt,
    Kind.EXP10: lambda x: np.power(10.0, x),
    Kind.LOG10: np.log10,
    Kind.HYPOT: np.hypot,
    Kind.RSQRT: lambda x: 1 / np.sqrt(x),
    Kind.SIGMOID: _sigmoid,
    Kind.SILU: lambda x: x * _sigmoid(x),
    Kind.GELU: lambda x: x * np.asarray(_erfc(-x / math.sqrt(2)), np.float64) / 2,
    Kind.GELU_TANH: lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
}

# All but `cast` and `bitcast`, which also need the result's type.
FUNCTIONS: dict[Kind, Callable[..., Any]] = {
    **COMBINERS,
    Kind.SUB: np.subtract,
    Kind.NEG: np.negative,
    Kind.ABS: np.abs,
    Kind.NOT: np.invert,
    Kind.PREFER: np.copy,
    Kind.DIV: _divide,
    Kind.REM: np.remainder,
    Kind.CDIV: _divide_up,
    Kind.TILES: _divide_up,
    Kind.SHL: _shift(np.left_shift),
    Kind.SHR: _shift(np.right_shift),
    Kind.CLZ: _leading_zeros,
    Kind.EQ: np.equal,
    Kind.NE: np.not_equal,
    Kind.LT: np.less,
    Kind.LE: np.less_equal,
    Kind.GT: np.greater,
    Kind.GE: np.greater_equal,
    Kind.ISNAN: np.isnan,
    Kind.ISINF: np.isinf,
    Kind.FLOOR: np.floor,
    Kind.CEIL: np.ceil,
    Kind.ROUND: np.rint,
    Kind.SQRT: np.sqrt,
    **{kind: _in_double(function) for kind, function in _TRANSCENDENTAL.items()},
    Kind.POPCOUNT: lambda x: np.bitwise_count(_unsigned(x)).astype(x.dtype),
    Kind.SELECT: np.where,
    Kind.FMA: _fused_multiply_add,
}


def identity(combiner: Kind, type_: np.dtype) -> Any:
    dtype = _DTYPES[type_]
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    if combiner is Kind.AND:
        return ~type_.type(0)
    return type_.type({Kind.MUL: 1, Kind.MIN: greatest, Kind.MAX: least}.get(combiner, 0))
