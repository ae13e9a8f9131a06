"""Floating-point results rounded once, in any direction."""

from typing import Any

import ml_dtypes
import numpy as np

from texpr_mlir.sim.binaries import native_function, pointer
from texpr_mlir.sim.ptx.types import Array

DIRECTIONS = ("rn", "rz", "rm", "rp")
_OPERATIONS = ("fma", "add", "sub", "mul", "div", "sqrt")


def compute(operation: str, direction: str, *operands: Array) -> Array:
    """One of `_OPERATIONS` on `float32` or `float64`."""
    count = max(map(len, operands))
    arrays = [np.ascontiguousarray(each) if len(each) == count else each.repeat(count) for each in operands]
    out = np.empty_like(arrays[0])
    pointers = [pointer(array) for array in arrays] + [0] * (3 - len(arrays))
    function = native_function("sim_round_f32" if out.itemsize == 4 else "sim_round_f64", 7)
    function(_OPERATIONS.index(operation), DIRECTIONS.index(direction), count, pointer(out), *pointers)
    return out


def narrow(exact: Array, dtype: np.dtype[Any], direction: str) -> Array:
    """Rounds `exact`, of a wider NumPy float type, to `dtype`."""
    # ml_dtypes goes by way of float32, which would round twice.
    through_f32 = dtype.itemsize < 4 and exact.itemsize > 4
    nearest = (_to_odd(exact) if through_f32 else exact).astype(dtype)
    if direction == "rn":
        return nearest
    bits, rounded = nearest.view(f"u{dtype.itemsize}"), nearest.astype(np.float64).astype(exact.dtype)
    grows = {"rz": False, "rm": exact < 0, "rp": exact > 0}[direction]
    too_large, too_small = np.abs(rounded) > np.abs(exact), np.abs(rounded) < np.abs(exact)
    return (bits - (too_large & ~np.asarray(grows)) + (too_small & grows)).view(dtype)


def _to_odd(exact: Array) -> Array:
    """To float32, with the last bit set if inexact. Rounding that further is as good as rounding `exact`."""
    truncated = narrow(exact, np.dtype(np.float32), "rz")
    return (truncated.view(np.uint32) | (np.abs(truncated) < np.abs(exact))).view(np.float32)


def fma_of_halves(a: Array, b: Array, c: Array) -> Array:
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = product + addend
    # Knuth's two-sum gives what the addition lost. A nudge that way settles a tie, and moves nothing else.
    part = total - product
    lost = (product - (total - part)) + (addend - part)
    nudged = np.where(np.isfinite(total) & (lost != 0), np.nextafter(total, np.copysign(np.inf, lost)), total)
    return narrow(nudged, a.dtype, "rn")


def flush(values: Array) -> Array:
    """`.ftz`: subnormal numbers become zeros of the same sign."""
    info, bits = ml_dtypes.finfo(values.dtype), values.view(f"u{values.itemsize}")
    sign = 1 << 8 * values.itemsize - 1
    return np.where(bits & sign - (1 << info.nmant), bits, bits & sign).view(values.dtype)


def saturate(values: Array) -> Array:
    """`.sat`: clamps to [0, 1], with NaN becoming 0."""
    zero, one = np.array([0, 1], values.dtype)
    return np.where(values > zero, np.minimum(values, one), zero)


def rectify(values: Array) -> Array:
    """`.relu`: negative numbers become 0, and NaN stays."""
    zero = np.zeros(1, values.dtype)
    return np.where(values <= zero, zero, values)
