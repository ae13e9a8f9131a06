"""`random` and `uniform`, from the definition of Philox4x32-10."""

import numpy as np

from texpr_mlir.base.dtypes import DType
from tools.fuzz.oracle import Expression, Lanes

_LOW = np.uint64(2**32 - 1)


def philox(seed: np.ndarray, n: np.ndarray) -> np.ndarray:
    """
    >>> hex(philox(np.array([0]), np.array([1]))[0])
    '0xe169c58d'
    """
    key, counter = seed.astype(np.uint64), (n >> 2).astype(np.uint64)
    a, b, c, d = counter & _LOW, counter >> 32, 0 * counter, 0 * counter
    for turn in range(10):
        keys = (key + turn * 0x9E3779B9) & _LOW, ((key >> 32) + turn * 0xBB67AE85) & _LOW
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & _LOW, (first >> 32) ^ d ^ keys[1], first & _LOW
    return np.choose((n & 3).astype(int), [a, b, c, d]).astype(np.uint32)


def draw(seed: Expression, n: Expression, *, is_uniform: bool) -> Expression:
    def evaluate(lanes: Lanes) -> np.ndarray:
        words = philox(seed.evaluate(lanes), n.evaluate(lanes))
        return (words >> 8) * 2.0**-24 if is_uniform else words

    name, dtype = ("uniform", DType.F32) if is_uniform else ("random", DType.U32)
    return Expression(f"{name}({seed}, {n})", dtype, evaluate)
