"""What a call means in a script, for the functions of Python, `math` and NumPy."""

import builtins
import inspect
import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from texpr_mlir.frontend.python import control, functions
from texpr_mlir.frontend.python.comprehensions import einsum
from texpr_mlir.frontend.python.places import misuse
from texpr_mlir.frontend.python.terms import DTYPES_BY_NUMPY_NAME
from texpr_mlir.frontend.python.trace import PYTHONS
from texpr_mlir.frontend.python.values import Value, element_type, is_array, operate, term_of

_OWN_PACKAGE = "texpr_mlir."
_ON_CONTAINERS = (enumerate, zip, tuple, list, sum)  # They only move values about, or add them.


def is_dynamic(value: Any) -> bool:
    """Whether some of it is known only at run time."""
    return isinstance(value, Value | control.Loop) or (isinstance(value, tuple | list) and any(map(is_dynamic, value)))


def as_pythons(value: Any) -> Any:
    """Mark a new value as one of Python's own numbers."""
    if isinstance(value, Value) and not value.ndim:
        term_of(value).makers = PYTHONS
    return value


def _unary(name: str) -> Callable[[Any], Value]:
    return lambda x: operate(name, x)


def _binary(name: str) -> Callable[[Any, Any], Value]:
    return lambda x, y: operate(name, x, y)


def _scalar(x: Any) -> Any:
    if isinstance(x, Value) and x.ndim:
        raise misuse("this function takes a scalar, not an array", help="use a loop, or a function of `texpr`")
    return x


def _whole(name: str) -> Callable[[Any], Value]:
    return lambda x: operate(name, _scalar(x)).astype("i64")


def _round(number: Any, ndigits: Any = None) -> Value:
    """With digits, a float is rounded as NumPy does it, and an integer exactly."""
    if ndigits is None:
        return as_pythons(_whole("round")(number))
    if not isinstance(ndigits, int):
        raise misuse("the digits of `round` must be an integer that is known at build")
    scale, whole = 10.0 ** abs(ndigits), _scalar(number)
    if ndigits >= 0:
        near = operate("round", number * scale) / scale
    else:
        near, step = operate("round", number / scale) * scale, operate("like", scale, number)
        is_up = number % step + number // step % 2 > step // 2  # A tie goes to the even multiple.
        whole = operate("?:", step == scale, (number // step + is_up) * step, 0).copy()
    is_float = operate("like", 0.5, number) != 0  # Its type may not be known yet.
    return operate("?:", is_float, operate("like", near, number), operate("like", whole, number))


def _extremum(name: str, *operands: Any) -> Value:
    if len(operands) == 1 and not isinstance(operands[0], tuple | list):
        raise misuse(f"`{name}` takes several scalars, or a tuple of them", help="for an array, use a loop")
    items = operands[0] if len(operands) == 1 and isinstance(operands[0], tuple | list) else operands
    return reduce(_binary(name), [_scalar(item) for item in items])


def _length(x: Any) -> Any:
    if isinstance(x, Value) and not x.ndim:
        raise misuse("a scalar has no length")
    return x.shape[0] if isinstance(x, Value) else len(x)


def _is_instance(x: Any, classes: Any) -> bool:
    """As it would be in plain Python."""
    if not isinstance(x, Value) or isinstance(x, classes):
        return isinstance(x, classes)
    import numpy as np

    numbers: list[type] = [bool, float, *np.sctypeDict.values()]
    if not is_array(x) and any(issubclass(own, classes) for own in numbers):
        raise misuse("`isinstance` cannot tell which kind of number this is", help="test `.dtype`, or `.ndim`")
    return is_array(x) and issubclass(np.ndarray, classes)


def _log(x: Any, base: Any = None) -> Value:
    return operate("log", x) if base is None else operate("log", x) / operate("log", base)


def _is_finite(x: Any) -> Value:
    return operate("<", abs(x), math.inf)


def _filled(shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    array: Value = control.array(shape, dtype or getattr(fill_value, "dtype", type(fill_value)))
    array[...] = fill_value
    return array


_SAME_IN_BOTH = "sqrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh cbrt fabs isnan isinf"
_MATH_ONLY = "asin acos atan erf erfc"

_PYTHON: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): _unary(name) for name in f"{_SAME_IN_BOTH} {_MATH_ONLY}".split()},
    **{getattr(math, name): _binary(name) for name in ["pow", "atan2", "copysign", "fmod"]},
    **{getattr(math, name): _whole(name) for name in ["floor", "ceil", "trunc"]},
    math.hypot: lambda x, *more: reduce(_binary("hypot"), more or (0.0,), x),
    math.log: _log,
    math.isfinite: _is_finite,
    abs: _unary("abs"),
    pow: _binary("**"),
    round: _round,
    divmod: lambda x, y: (x // y, x % y),
    min: partial(_extremum, "min"),
    max: partial(_extremum, "max"),
    int: lambda x: _scalar(x).astype("i64"),
    bool: lambda x: _scalar(x).astype("bool"),
    float: lambda x: operate("float", _scalar(x)),
    len: _length,
    isinstance: _is_instance,
    reversed: lambda items: control.backwards(items) if isinstance(items, control.Loop) else reversed(items),
}
_NUMPY: dict[str, Callable[..., Any]] = {
    **{name: _unary(name) for name in [*_SAME_IN_BOTH.split(), "log", "floor", "ceil", "rint", "trunc"]},
    "absolute": _unary("abs"),
    "isfinite": _is_finite,
    "maximum": functions.maximum,
    "minimum": functions.minimum,
    "where": functions.where,
    "einsum": einsum,
    "matmul": lambda x, y: x @ y,
    "zeros_like": lambda like, dtype=None: control.array(like.shape, dtype or like.dtype),
    "empty_like": lambda like, dtype=None: control.array(like.shape, dtype or like.dtype),
}
# These make an array of the program, even from a shape that is known at build.
_NUMPY_MAKERS: dict[str, Callable[..., Any]] = {
    "zeros": lambda shape, dtype="f64": control.array(shape, dtype),
    "empty": lambda shape, dtype="f64": control.array(shape, dtype),
    "ones": lambda shape, dtype="f64": _filled(shape, 1, dtype),
    "full": _filled,
}


def call(function: Any, positional: list[Any], named: dict[str, Any]) -> Any:
    if function is not reversed and not _is_own(function):
        positional = list(map(control.as_constant, positional))
    meaning = _meaning_of(function, [*positional, *named.values()])
    if meaning is function and not _is_own(function):
        return function(*positional, **named)
    name = getattr(function, "__name__", repr(function))
    try:
        inspect.signature(meaning).bind(*positional, **named)
    except TypeError as mismatch:
        takes = ", ".join(str(p.replace(annotation=p.empty)) for p in inspect.signature(meaning).parameters.values())
        raise misuse(f"wrong call of `{name}`: {mismatch}", f"in a script it is `{name}({takes})`") from None
    result = meaning(*positional, **named)
    is_numpys_where = meaning is functions.where and meaning is not function
    if is_numpys_where or (name == "astype" and is_array(getattr(function, "__self__", None))):
        term_of(result).is_boxed = True
    gives_pythons = function in (int, float, bool) or getattr(function, "__module__", None) == "math"
    return as_pythons(result) if gives_pythons else result


def _is_own(function: Any) -> bool:
    return any(str(getattr(item, "__module__", "")).startswith(_OWN_PACKAGE) for item in (function, type(function)))


def _meaning_of(function: Any, arguments: list[Any]) -> Callable[..., Any]:
    """What to call in place of `function`."""
    name = getattr(function, "__name__", type(function).__name__)
    is_numpys = getattr(sys.modules.get("numpy"), name, None) is function
    if function is range:
        return control.seq
    if name == "copy" and isinstance(owner := getattr(function, "__self__", None), Value) and not is_array(owner):
        return lambda: owner.astype(owner.dtype)  # The builder's would be a variable, which `+=` changes.
    takes_dtype = name in ("astype", "zeros_like", "empty_like", *_NUMPY_MAKERS)
    if takes_dtype and any(isinstance(x, str) and x in ("i8", "u8") for x in arguments):
        raise misuse("to NumPy, `i8` and `u8` have 8 bytes, not 8 bits", help="write `np.int64`, `np.int8` or the like")
    if is_numpys and name in _NUMPY_MAKERS:
        return _NUMPY_MAKERS[name]
    if function in (builtins.print, builtins.input, builtins.open):
        raise misuse(f"`{name}` is not supported in a script", help="to debug a script, call it on NumPy arrays")
    if _is_own(function) or function in _ON_CONTAINERS or not is_dynamic(arguments):
        return function
    if is_numpys and name in _NUMPY:
        return _NUMPY[name]
    if isinstance(function, type) and function not in _PYTHON and name in DTYPES_BY_NUMPY_NAME:
        return element_type(function)
    if function not in _PYTHON:
        hint = "mark it `@texpr.script`" if hasattr(function, "__code__") else None
        raise misuse(f"a script cannot call `{name}` on values that are known only at run time", help=hint)
    return _PYTHON[function]
