"""Functions that apply element by element, to the builder's values or to NumPy's."""

import math
from collections.abc import Callable
from typing import Any

from texpr_mlir.base import philox
from texpr_mlir.frontend.python.values import Value, operate


def widened(operand: Any) -> Any:
    """The language computes on narrow floats in `f32`. Python's own numbers are left to adapt."""
    dtype = getattr(operand, "dtype", None)
    return operand.astype("float32") if dtype is not None and "float" in dtype.name and dtype.itemsize < 4 else operand


def _on_numpy(formula: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    import numpy as np

    result = np.asarray(formula(np, *map(widened, operands)))[()]
    return result if result.ndim or any(hasattr(operand, "dtype") for operand in operands) else result.item()


def _call(symbol: str, formula: Callable[..., Any], *operands: Any) -> Any:
    if any(isinstance(operand, Value) for operand in operands):
        return operate(symbol, *operands)
    return _on_numpy(formula, operands)


def _unary(name: str, formula: Callable[[Any, Any], Any] | None = None) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        return _call(name, formula or (lambda np, x: getattr(np, name)(x)), x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The language's `{name}`, of a scalar or of each element of an array."
    return function


def _erf(np: Any, x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[np.result_type(x, 1.0)])(x)


def _sigmoid(np: Any, x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


sqrt, exp, log, sin, cos, tanh = map(_unary, ["sqrt", "exp", "log", "sin", "cos", "tanh"])
rsqrt = _unary("rsqrt", lambda np, x: 1 / np.sqrt(x))
erf = _unary("erf", _erf)
sigmoid = _unary("sigmoid", _sigmoid)
silu = _unary("silu", lambda np, x: x * _sigmoid(np, x))
relu = _unary("relu", lambda np, x: np.maximum(x, 0))
gelu = _unary("gelu", lambda np, x: x * (1 + _erf(np, x / math.sqrt(2))) / 2)


def maximum(x: Any, y: Any) -> Any:
    """The greater of the two, or NaN if either is."""
    return _call("max", lambda np, x, y: np.maximum(x, y), x, y)


def minimum(x: Any, y: Any) -> Any:
    """The lesser of the two, or NaN if either is."""
    return _call("min", lambda np, x, y: np.minimum(x, y), x, y)


def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds, and `y` elsewhere."""
    return _call("?:", lambda np, *operands: np.where(*operands), condition, x, y)


def _philox(np: Any, seed: Any, n: Any) -> Any:
    def words(value: Any) -> list[Any]:
        return [value & np.uint64(2**32 - 1), value >> np.uint64(32)]

    seed, n = np.broadcast_arrays(seed, n)
    keys, state = words(seed.astype(np.uint64)), [*words((n // 4).astype(np.uint64)), *[np.uint64(0)] * 2]
    for _ in range(philox.ROUNDS):
        first, second = (words(x * np.uint64(by)) for x, by in zip(state[::2], philox.MULTIPLIERS, strict=True))
        state = [second[1] ^ state[1] ^ keys[0], second[0], first[1] ^ state[3] ^ keys[1], first[0]]
        keys = [words(key + np.uint64(step))[0] for key, step in zip(keys, philox.STEPS, strict=True)]
    return np.choose((n % 4).astype(int), state).astype(np.uint32)


def random(seed: Any, n: Any) -> Any:
    """Draw number `n` of a seed: a `u32`."""
    return _call("random", _philox, seed, n)


def uniform(seed: Any, n: Any) -> Any:
    """The same draw as an `f32` from 0 up to 1."""
    return _call("uniform", lambda np, *both: (_philox(np, *both) >> 8).astype(np.float32) * 2.0**-24, seed, n)
