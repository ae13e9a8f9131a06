"""The built-in functions of scalars, with the C names that Tensor Comprehensions' programs use."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder import randomness
from texpr_mlir.frontend.builder.arithmetic import apply, bitcast, convert, logical, select, to_index
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.posing import posing
from texpr_mlir.frontend.builder.scalars import FALSE, TRUE, Literal, Scalar, known_number, widened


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
    def passing_its_ends() -> Scalar:
        raised = select(b, apply(b, Kind.LT, x, lower), lower, x)
        return select(b, apply(b, Kind.GT, raised, upper), upper, raised)

    return posing(b, apply(b, Kind.MIN, apply(b, Kind.MAX, x, lower), upper), passing_its_ends)


def _relu(b: Emitter, x: Scalar) -> Scalar:
    zero = Literal(0)
    return posing(b, apply(b, Kind.MAX, x, zero), lambda: select(b, apply(b, Kind.LE, x, zero), zero, x))


def _copysign(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    x, y = (operand if operand.dtype.is_float else apply(b, Kind.MUL, operand, Literal(1.0)) for operand in (x, y))
    if (number := known_number(y)) is None:
        sign = convert(b, y, widened(y.dtype))
        is_negative = apply(b, Kind.LT, bitcast(b, sign, DType(f"i{sign.dtype.bits}")), Literal(0))
    else:
        is_negative = TRUE if math.copysign(1, number) < 0 else FALSE
    magnitude = apply(b, Kind.ABS, x)
    return select(b, is_negative, apply(b, Kind.NEG, magnitude), magnitude)


def _odd(function: Callable[..., Scalar], arity: int = 1) -> Builtin:
    """A function of magnitudes that takes the sign of its first operand. That of integers is an integer."""

    def signed(b: Emitter, x: Scalar, *rest: Scalar) -> Scalar:
        result = function(b, *(apply(b, Kind.ABS, operand) for operand in (x, *rest)))
        if result.dtype.is_float:
            return _copysign(b, result, x)
        return select(b, apply(b, Kind.LT, x, Literal(0)), apply(b, Kind.NEG, result), result)

    return Builtin(arity, signed)


def _round_half_up(b: Emitter, x: Scalar) -> Scalar:
    whole = apply(b, Kind.FLOOR, x)
    goes_up = apply(b, Kind.GE, apply(b, Kind.SUB, x, whole), Literal(0.5))
    return select(b, goes_up, apply(b, Kind.ADD, whole, Literal(1)), whole)


def _fmod(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    rest = _odd(_plain(Kind.REM).function, 2).function(b, x, y)
    return posing(b, rest, lambda: select(b, apply(b, Kind.EQ, x, Literal(0)), x, rest))  # `abs` has a corner there.


def _fdim(b: Emitter, x: Scalar, y: Scalar) -> Scalar:
    return select(b, apply(b, Kind.LE, x, y), Literal(0.0), apply(b, Kind.SUB, x, y))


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
    "random": Builtin(2, randomness.random),
    "uniform": Builtin(2, randomness.uniform),
    "select": Builtin(3, select),
    "index": Builtin(1, to_index),
    "clamp": Builtin(3, _clamp),
    "relu": Builtin(1, _relu),
}

_SHARED_WITH_C = "floor ceil round sqrt rsqrt exp exp2 expm1 log log2 log1p pow sin cos atan2 tanh erf fma"
_ONLY_IN_C = "tan asin acos atan sinh cosh erfc cbrt exp10 log10"
_C = {
    **{name: OWN[name] for name in _SHARED_WITH_C.split()},
    "fabs": OWN["abs"],
    "rint": OWN["round"],
    "nearbyint": OWN["round"],
    "fdivide": _plain(Kind.DIV, 2),
    "fmax": _ignoring_nan(Kind.MAX),
    "fmin": _ignoring_nan(Kind.MIN),
    "copysign": Builtin(2, _copysign),
    "trunc": _odd(OWN["floor"].function),
    "fmod": Builtin(2, _fmod),
    "fdim": Builtin(2, _fdim),
    "hypot": _plain(Kind.HYPOT, 2),
    **{name: _plain(Kind[name.upper()]) for name in _ONLY_IN_C.split()},
}

BUILTINS = OWN | _C | {f"{name}f": builtin for name, builtin in _C.items()}
BUILTINS["roundf"] = _odd(_round_half_up)  # Our `round` takes ties to even, and C's away from zero.
