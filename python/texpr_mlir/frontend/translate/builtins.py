"""The built-in functions of scalars, with the C names that Tensor Comprehensions' programs use."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder.arithmetic import apply, logical, select, to_index
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import Literal, Scalar


@dataclass(frozen=True)
class Builtin:
    """`function` takes an emitter and `arity` scalars, or with `takes_more`, at least that many."""

    arity: int
    function: Callable[..., Scalar]
    takes_more: bool = False


def _plain(kind: Kind, arity: int = 1) -> Builtin:
    return Builtin(arity, lambda b, *operands: apply(b, kind, *operands))


def _extremum(kind: Kind) -> Builtin:
    return Builtin(2, lambda b, *operands: reduce(lambda x, y: apply(b, kind, x, y), operands), takes_more=True)


def _ignoring_nan(kind: Kind) -> Builtin:
    """C's `fmax` and `fmin` give the other operand if one is NaN."""

    def function(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
        both = apply(b, kind, x, y)
        return select(b, apply(b, Kind.ISNAN, x), y, select(b, apply(b, Kind.ISNAN, y), x, both))

    return Builtin(2, function)


def _clamp(b: Emitter, x: Scalar, lower: Scalar, upper: Scalar) -> Scalar:
    return apply(b, Kind.MIN, apply(b, Kind.MAX, x, lower), upper)


def _with_sign_of(b: Emitter, x: Scalar, magnitude: Scalar) -> Scalar:
    return select(b, apply(b, Kind.LT, x, Literal(0)), apply(b, Kind.NEG, magnitude), magnitude)


def _copysign(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    # The sum has the sign of `y` even if that is a zero or an infinity.
    return _with_sign_of(b, apply(b, Kind.ADD, y, apply(b, Kind.DIV, Literal(1.0), y)), apply(b, Kind.ABS, x))


def _square(b: Emitter, x: Scalar) -> Scalar:
    return apply(b, Kind.MUL, x, x)


def _other_leg(b: Emitter, x: Scalar) -> Scalar:
    """`sqrt(1 - x * x)`, without its cancellation."""
    one = Literal(1.0)
    return apply(b, Kind.SQRT, apply(b, Kind.MUL, apply(b, Kind.SUB, one, x), apply(b, Kind.ADD, one, x)))


def _hyperbolic(exponential: Kind, join: Kind) -> Builtin:
    def function(b: Emitter, x: Scalar) -> Scalar:
        joined = apply(b, join, apply(b, exponential, x), apply(b, exponential, apply(b, Kind.NEG, x)))
        return apply(b, Kind.MUL, joined, Literal(0.5))

    return Builtin(1, function)


_UNARY = "abs floor ceil round sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos tanh erf sigmoid silu gelu gelu_tanh"

OWN = {
    **{name: _plain(Kind[name.upper()]) for name in [*_UNARY.split(), "isnan", "isinf", "popcount", "clz"]},
    "prefer": Builtin(1, lambda b, x: logical(b, Kind.PREFER, x)),
    "pow": _plain(Kind.POW, 2),
    "atan2": _plain(Kind.ATAN2, 2),
    "cdiv": _plain(Kind.CDIV, 2),
    "fma": _plain(Kind.FMA, 3),
    "min": _extremum(Kind.MIN),
    "max": _extremum(Kind.MAX),
    "select": Builtin(3, select),
    "index": Builtin(1, to_index),
    "clamp": Builtin(3, _clamp),
    "relu": Builtin(1, lambda b, x: apply(b, Kind.MAX, x, Literal(0))),
}

_SHARED_WITH_C = "floor ceil round sqrt rsqrt exp exp2 expm1 log log2 log1p pow sin cos atan2 tanh erf fma"
_C = {
    **{name: OWN[name] for name in _SHARED_WITH_C.split()},
    "fabs": OWN["abs"],
    "rint": OWN["round"],
    "nearbyint": OWN["round"],
    "fdivide": _plain(Kind.DIV, 2),
    "fmax": _ignoring_nan(Kind.MAX),
    "fmin": _ignoring_nan(Kind.MIN),
    "copysign": Builtin(2, _copysign),
    "sinh": _hyperbolic(Kind.EXPM1, Kind.SUB),
    "cosh": _hyperbolic(Kind.EXP, Kind.ADD),
    "trunc": Builtin(1, lambda b, x: _with_sign_of(b, x, apply(b, Kind.FLOOR, apply(b, Kind.ABS, x)))),
    "fmod": Builtin(
        2, lambda b, x, y: _with_sign_of(b, x, apply(b, Kind.REM, apply(b, Kind.ABS, x), apply(b, Kind.ABS, y)))
    ),
    "fdim": Builtin(2, lambda b, x, y: apply(b, Kind.MAX, apply(b, Kind.SUB, x, y), Literal(0.0))),
    "hypot": Builtin(2, lambda b, x, y: apply(b, Kind.SQRT, apply(b, Kind.ADD, _square(b, x), _square(b, y)))),
    "cbrt": Builtin(1, lambda b, x: _with_sign_of(b, x, apply(b, Kind.POW, apply(b, Kind.ABS, x), Literal(1 / 3)))),
    "exp10": Builtin(1, lambda b, x: apply(b, Kind.POW, Literal(10.0), x)),
    "log10": Builtin(1, lambda b, x: apply(b, Kind.MUL, apply(b, Kind.LOG2, x), Literal(math.log10(2)))),
    "tan": Builtin(1, lambda b, x: apply(b, Kind.DIV, apply(b, Kind.SIN, x), apply(b, Kind.COS, x))),
    "atan": Builtin(1, lambda b, x: apply(b, Kind.ATAN2, x, Literal(1.0))),
    "asin": Builtin(1, lambda b, x: apply(b, Kind.ATAN2, x, _other_leg(b, x))),
    "acos": Builtin(1, lambda b, x: apply(b, Kind.ATAN2, _other_leg(b, x), x)),
    "erfc": Builtin(1, lambda b, x: apply(b, Kind.SUB, Literal(1.0), apply(b, Kind.ERF, x))),
}

BUILTINS = OWN | _C | {f"{name}f": builtin for name, builtin in _C.items()}
