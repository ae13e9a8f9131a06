"""The language's arithmetic, written apart from the compiler's. Floats are held as `float64`.

The compiler may reorder sums, fuse multiplies and adds, and keep extra precision. None of that matters while nothing
rounds, so whatever would round raises `Unfit`, and what is left can be compared exactly.
"""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from texpr_mlir.base.dtypes import DType

_FRACTION_BITS = 4


class Unfit(Exception):
    """A statement has no single right answer on this data, or costs too much."""


def held_as(dtype: DType) -> np.dtype:
    return np.dtype(np.float64 if dtype.is_float else dtype.numpy_name)


def computed_in(dtype: DType) -> DType:
    if dtype.bits >= 32:
        return dtype
    return DType.F32 if dtype.is_float else DType.I32


def promote(left: DType, right: DType) -> DType:
    """
    >>> promote(DType.I32, DType.U32).value, promote(DType.I64, DType.F16).value
    ('i64', 'f32')
    """
    pair = {computed_in(left), computed_in(right)}
    if pair == {DType.I64, DType.U64}:
        raise Unfit("neither type is wider")
    if pair == {DType.I32, DType.U32}:
        return DType.I64
    return max(pair, key=lambda dtype: (dtype.is_float, dtype.bits))


def convert(values: np.ndarray, dtype: DType) -> np.ndarray:
    """
    >>> convert(np.array([np.nan, -1.5, 300.0]), DType.I8).tolist()
    [0, -1, 127]
    """
    if dtype.is_float:
        if dtype.bits < 32 and not np.array_equal(values.astype(np.float32), values, equal_nan=True):
            raise Unfit("NumPy would round twice")
        if dtype.bits == 8:
            limit = float(ml_dtypes.finfo(dtype.numpy_name).max)
            values = np.clip(values.astype(np.float64), -limit, limit)
        return values.astype(np.float32 if dtype.bits < 32 else dtype.numpy_name).astype(dtype.numpy_name).astype(float)
    if dtype is DType.BOOL or values.dtype.kind != "f":
        return values.astype(held_as(dtype))
    least, greatest = dtype.limits
    inside = np.where((values > least) & (values < greatest), values, 0).astype(held_as(dtype))
    return np.where(values >= greatest, greatest, np.where(values <= least, least, inside))


def exactly(values: np.ndarray, dtype: DType) -> np.ndarray:
    """`convert`, where a float must not round."""
    converted = convert(values, dtype)
    if dtype.is_float and not np.array_equal(converted, values, equal_nan=True):
        raise Unfit("a value rounds")
    if dtype is DType.F64 and np.any(np.abs(converted[np.isfinite(converted)]) > 2**45):
        raise Unfit("a value may have rounded already")
    return converted


def combine(operator: str, held: np.ndarray, at: np.ndarray, terms: np.ndarray, dtype: DType) -> None:
    """Fold `terms` into the flat array `held`, in `dtype`, provided that every order gives the same."""
    if dtype.is_float and operator in ("+", "*"):
        _refuse_rounding(operator, held, at, terms, dtype)
    COMBINERS[operator].at(held, at, terms)


def _refuse_rounding(operator: str, held: np.ndarray, at: np.ndarray, terms: np.ndarray, dtype: DType) -> None:
    touched, slots = np.unique(at, return_inverse=True)
    worst, sizes = (np.abs(np.where(np.isfinite(values), values, 0)) for values in (held[touched], terms))
    if np.any(worst % 1) or np.any(sizes % 1):
        worst, sizes = worst * 2**_FRACTION_BITS, sizes * 2**_FRACTION_BITS
    if np.any(worst % 1) or np.any(sizes % 1):
        raise Unfit("a term has too many digits")
    if operator == "*":
        if np.any((held[at] == 0) & (sizes > 1)):
            raise Unfit("the factors of a zero may overflow, if a loop multiplies them first")
        worst, sizes = np.maximum(worst, 1), np.maximum(sizes, 1)
    COMBINERS[operator].at(worst, slots, sizes)
    if np.any(worst > 2 ** (ml_dtypes.finfo(dtype.numpy_name).nmant + 1)):
        raise Unfit("a partial result may round")


def identity(operator: str, dtype: DType) -> np.ndarray:
    least, greatest = (-np.inf, np.inf) if dtype.is_float else dtype.limits
    everything = -1 if dtype.is_signed else greatest
    value = {"*": 1, "&&": 1, "max": least, "min": greatest, "&": everything}.get(operator, 0)
    return convert(np.array([value], held_as(dtype)), dtype)


def _shift(left: bool, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    inside = (counts >= 0) & (counts < values.itemsize * 8)
    counts = np.where(inside, counts, 0)
    if left:
        return np.where(inside, values << counts, 0)
    return np.where(inside, values >> counts, -(values < 0).astype(values.dtype))


def _leading_zeros(values: np.ndarray) -> np.ndarray:
    smeared = values.view(f"u{values.itemsize}")
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> distance
    return values.itemsize * 8 - np.bitwise_count(smeared)


Operation = Callable[..., np.ndarray]
COMBINERS: dict[str, np.ufunc] = {
    "+": np.add,
    "*": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "&&": np.logical_and,
    "||": np.logical_or,
}
COMPARISONS: dict[str, Operation] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "isnan": np.isnan,
    "isinf": np.isinf,
}
OPERATIONS: dict[str, Operation] = {
    **COMBINERS,
    **COMPARISONS,
    "-": lambda a, b=None: -a if b is None else a - b,
    "/": lambda a, b: a / b if a.dtype.kind == "f" else a // b,
    "%": np.mod,
    "cdiv": lambda a, b: a // b + (a % b != 0),
    "<<": lambda a, b: _shift(True, a, b),
    ">>": lambda a, b: _shift(False, a, b),
    "~": np.invert,
    "abs": np.abs,
    "relu": lambda a: np.maximum(a, 0),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "clamp": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "fma": lambda a, b, c: a * b + c,
    "popcount": lambda a: np.bitwise_count(a.view(f"u{a.itemsize}")),
    "clz": _leading_zeros,
}
