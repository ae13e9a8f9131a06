"""Functions that apply element by element, to the builder's values or to NumPy's."""

import math
from collections.abc import Callable
from typing import Any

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
