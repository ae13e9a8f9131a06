"""The language's arithmetic on Python numbers, for folding constants."""

import math
import operator
from collections.abc import Callable

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.indices import TESTS
from texpr_mlir.dialect.ops import Kind

Number = int | float

# Bits of precision, the exponent of the least subnormal, and the greatest finite value.
_FORMATS = {
    DType.F4E2M1: (2, -1, 6.0),
    DType.F8E8M0: (1, -127, 2.0**127),
    DType.F8E4M3: (4, -9, 448.0),
    DType.F8E5M2: (3, -16, 57344.0),
    DType.F16: (11, -24, 65504.0),
    DType.BF16: (8, -133, float.fromhex("0x1.fep127")),
    DType.F32: (24, -149, float.fromhex("0x1.fffffep127")),
}

COMPARISONS: dict[Kind, Callable[..., bool]] = {
    **TESTS,
    Kind.ISNAN: math.isnan,
    Kind.ISINF: math.isinf,
}
_RING: dict[Kind, Callable[..., Number]] = {
    Kind.ADD: operator.add,
    Kind.SUB: operator.sub,
    Kind.MUL: operator.mul,
    Kind.NEG: operator.neg,
    Kind.ABS: abs,
}
_ON_INTEGERS: dict[Kind, Callable[..., Number]] = {
    **_RING,
    Kind.AND: operator.and_,
    Kind.OR: operator.or_,
    Kind.XOR: operator.xor,
    Kind.NOT: operator.invert,
    Kind.MIN: min,
    Kind.MAX: max,
    Kind.DIV: lambda a, b: a // b if b else 0,
    Kind.REM: lambda a, b: a % b if b else 0,
    Kind.CDIV: lambda a, b: -(-a // b) if b else 0,
    Kind.TILES: lambda a, b: -(-a // b) if b else 0,
}


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x > -700 else 0.0


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _whole(rounding: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(rounding(x), x) if math.isfinite(x) else x


_ON_FLOATS: dict[Kind, Callable[..., Number]] = {
    **_RING,
    **{kind: getattr(math, kind.name.lower()) for kind in (Kind.SQRT, Kind.EXP, Kind.EXP2, Kind.EXPM1, Kind.POW)},
    **{kind: getattr(math, kind.name.lower()) for kind in (Kind.SIN, Kind.COS, Kind.ATAN2, Kind.TANH, Kind.ERF)},
    **{kind: getattr(math, kind.name.lower()) for kind in (Kind.TAN, Kind.ASIN, Kind.ACOS, Kind.ATAN, Kind.SINH)},
    **{kind: getattr(math, kind.name.lower()) for kind in (Kind.COSH, Kind.ERFC, Kind.CBRT, Kind.LOG10, Kind.HYPOT)},
    Kind.EXP10: lambda x: math.pow(10, x),
    Kind.FLOOR: _whole(math.floor),
    Kind.CEIL: _whole(math.ceil),
    Kind.ROUND: _whole(round),
    Kind.LOG: math.log,
    Kind.LOG2: math.log2,
    Kind.LOG1P: math.log1p,
    Kind.REM: operator.mod,
    Kind.DIV: _divide,
    Kind.MIN: lambda a, b: a if a < b or a != a else b,
    Kind.MAX: lambda a, b: a if a > b or a != a else b,
    Kind.RSQRT: lambda x: _divide(1, math.sqrt(x)),
    Kind.SIGMOID: _sigmoid,
    Kind.SILU: lambda x: x * _sigmoid(x),
    Kind.GELU: lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    Kind.GELU_TANH: lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    Kind.FMA: lambda a, b, c: a * b + c,
}


def fold_integers(kind: Kind, operands: list[int], bits: int) -> int:
    """The result before it wraps. `bits` is the width that shifts and bit counts see."""
    if kind in COMPARISONS:
        return COMPARISONS[kind](*operands)
    first = operands[0]
    if kind in (Kind.SHL, Kind.SHR):
        count = operands[1] if 0 <= operands[1] < bits else 2 * bits
        return first >> count if kind is Kind.SHR else (first << count if count < bits else 0)
    if kind is Kind.POPCOUNT:
        return (first % 2**bits).bit_count()
    if kind is Kind.CLZ:
        return bits - (first % 2**bits).bit_length()
    return int(_ON_INTEGERS[kind](*operands))


def fold_floats(kind: Kind, operands: list[float]) -> Number | None:
    """The result in double precision, or None where Python raises instead of giving an infinity or a NaN."""
    try:
        return (COMPARISONS.get(kind) or _ON_FLOATS[kind])(*operands)
    except (ArithmeticError, ValueError):
        return None


def converted(number: Number, dtype: DType) -> Number:
    """What storing `number` in a `dtype` leaves there.

    >>> converted(300, DType.U8), converted(-2.7, DType.I8), converted(1e9, DType.F8E4M3), converted(257, DType.BF16)
    (44, -2, 448.0, 256.0)
    """
    if dtype is DType.BOOL:
        return int(number != 0)
    if dtype.is_float:
        return _rounded(float(number), dtype)
    least, greatest = dtype.limits
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(min(max(number, least), greatest))
    return (number - least) % 2**dtype.bits + least


def _rounded(number: float, dtype: DType) -> float:
    if dtype is DType.F64 or math.isnan(number):
        return 6.0 if dtype is DType.F4E2M1 else number
    precision, least_exponent, greatest = _FORMATS[dtype]
    number = max(number, 2.0**least_exponent) if dtype is DType.F8E8M0 else number
    magnitude = min(abs(number), 2 * greatest)
    exponent = max(math.frexp(magnitude)[1] - precision, least_exponent)
    magnitude = math.ldexp(round(math.ldexp(magnitude, -exponent)), exponent)
    if magnitude > greatest:
        magnitude = greatest if dtype.bits <= 8 else math.inf
    return math.copysign(magnitude, number)


def is_exact_in(number: Number, dtype: DType) -> bool:
    return converted(number, dtype) == number or (math.isnan(number) and math.isnan(converted(number, dtype)))
