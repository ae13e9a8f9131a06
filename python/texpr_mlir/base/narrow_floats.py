"""Round arrays to the floats of a byte or less, which saturate."""

import ml_dtypes
import numpy as np


def saturated(values: np.ndarray, target: np.dtype) -> np.ndarray:
    """Of `float32` or `float64`.

    >>> saturated(np.array([-9, 2.5, np.nan]), np.dtype(ml_dtypes.float4_e2m1fn)).tolist()
    [-6.0, 2.0, 6.0]
    >>> np.log2(saturated(np.array([-1, 2.9, 3, np.inf]), np.dtype(ml_dtypes.float8_e8m0fnu)).astype(float)).tolist()
    [-127.0, 1.0, 2.0, 127.0]
    """
    limits = ml_dtypes.finfo(target)
    values = np.clip(values, float(limits.min), float(limits.max))
    if target == ml_dtypes.float4_e2m1fn:  # As `cvt.satfinite` has it: PTX ISA, "cvt".
        values = np.where(np.isnan(values), float(limits.max), values)
    if target == ml_dtypes.float8_e8m0fnu:  # NumPy's own conversion rounds the least values up.
        fractions, exponents = np.frexp(values)
        return np.where(np.isnan(values), 255, exponents + 126 + (fractions >= 0.75)).astype(np.uint8).view(target)
    return values.astype(target)
