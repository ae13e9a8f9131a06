"""Say each `arith`, `math` and `affine` op on scalars with `texpr.elemwise`, keeping upstream's meaning.

                                     %x = texpr.elemwise cast %a : i8 -> ui8, then to ui32; and %y likewise
    %q = arith.divui %a, %b : i8  => %d = texpr.elemwise div %x, %y : ui32
                                     %q = texpr.elemwise cast %d : ui32 -> i8

Ours do arithmetic only in 32 bits or more, take signs from types, and round integer quotients down.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.build import cast, constant, elemwise
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op, literal_of
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.traverse import nested, replace
from texpr_mlir.dialect.types import dtype_of, is_index, scalar_type
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.ingest.maps import evaluate
from texpr_mlir.transforms.ingest.types import is_scalar

_Function = Callable[..., ir.Value]
_Rule = Callable[[ir.OpView], ir.Value | None]


def convert_scalars(root: ir.OpView) -> None:
    """An op with no rule stays, for a later pass to name."""
    for op in nested(root):
        rule = _RULES.get(op.operation.name)
        if rule is None or not all(is_scalar(value.type) for value in (*op.operands, *op.results)):
            continue
        with before(op):
            if (value := rule(op)) is not None:
                replace(op, _narrowed(value, op.result.type))


def _dtype(value: ir.Value) -> DType:
    return dtype_of(value.type)


def _like(value: ir.Value, number: float) -> ir.Value:
    return constant(number, value.type)


def _widened(value: ir.Value) -> ir.Value:
    """In a type that arithmetic is done in. A signed `i1` is 0 or -1."""
    if _dtype(value).bits >= 32:
        return value
    wide = cast(value, scalar_type(DType.F32 if _dtype(value).is_float else DType.I32))
    return elemwise(Kind.NEG, wide) if _dtype(value) is DType.BOOL else wide


def _unsigned(value: ir.Value) -> ir.Value:
    bits = _dtype(value).bits
    same_width = value if bits == 1 else cast(value, ir.IntegerType.get_unsigned(bits))
    return cast(same_width, ir.IntegerType.get_unsigned(max(bits, 32)))


def _narrowed(value: ir.Value, type_: ir.Type) -> ir.Value:
    """Upstream keeps the lowest bit for an `i1`, where the language asks if any is set."""
    if dtype_of(type_) is DType.BOOL and _dtype(value) is not DType.BOOL:
        value = cast(value, scalar_type(DType.I32))
        return elemwise(Kind.NE, elemwise(Kind.AND, value, _like(value, 1)), _like(value, 0))
    return cast(value, type_)


def _is_natural(value: ir.Value, depth: int = 8) -> bool:
    """Whether an index is evidently not negative. Plain arithmetic on those keeps proofs and shapes simple."""
    op = defining_op(value)
    if not is_index(value) or op is None:
        return is_index(value) and as_argument(value) is not None
    if isinstance(op, ElemwiseOp):
        keeps_sign = op.kind in (Kind.ADD, Kind.MUL, Kind.DIV, Kind.CDIV, Kind.REM, Kind.MIN, Kind.MAX)
        return keeps_sign and depth > 0 and all(_is_natural(operand, depth - 1) for operand in op.operands)
    number = literal_of(value)
    return op.operation.name in ("tensor.dim", "memref.dim", "linalg.index") if number is None else number >= 0


def _signed(function: _Function | Kind) -> _Rule:
    apply = partial(elemwise, function) if isinstance(function, Kind) else function
    return lambda op: apply(*map(_widened, op.operands))


def _as_unsigned(function: _Function | Kind) -> _Rule:
    apply = partial(elemwise, function) if isinstance(function, Kind) else function
    return lambda op: apply(*(op.operands if all(map(_is_natural, op.operands)) else map(_unsigned, op.operands)))


def _bitwise(kind: Kind) -> _Rule:
    return lambda op: elemwise(kind, *(v if _dtype(v) is DType.BOOL else _widened(v) for v in op.operands))


# Integers.


def _truncated_quotient(a: ir.Value, b: ir.Value) -> ir.Value:
    if _is_natural(a) and _is_natural(b):
        return elemwise(Kind.DIV, a, b)
    opposed = elemwise(Kind.LT, elemwise(Kind.XOR, a, b), _like(a, 0))
    return elemwise(Kind.SELECT, opposed, elemwise(Kind.CDIV, a, b), elemwise(Kind.DIV, a, b))


def _truncated_remainder(a: ir.Value, b: ir.Value) -> ir.Value:
    if _is_natural(a) and _is_natural(b):
        return elemwise(Kind.REM, a, b)
    return elemwise(Kind.SUB, a, elemwise(Kind.MUL, _truncated_quotient(a, b), b))


def _leading_zeros(op: ir.OpView) -> ir.Value:
    value = _unsigned(op.operands[0])
    return elemwise(Kind.SUB, elemwise(Kind.CLZ, value), _like(value, _dtype(value).bits - _dtype(op.result).bits))


def _trailing_zeros(op: ir.OpView) -> ir.Value:
    value = _unsigned(op.operands[0])
    below = elemwise(Kind.AND, elemwise(Kind.NOT, value), elemwise(Kind.SUB, value, _like(value, 1)))
    return elemwise(Kind.MIN, elemwise(Kind.POPCOUNT, below), _like(value, _dtype(op.result).bits))


def _compare_integers(op: ir.OpView) -> ir.Value:
    orders = (Kind.LT, Kind.LE, Kind.GT, Kind.GE)
    rules = [_signed(Kind.EQ), _signed(Kind.NE), *map(_signed, orders), *map(_as_unsigned, orders)]
    return rules[op.attributes["predicate"].value](op)


# Floats.


def _compare_floats(op: ir.OpView) -> ir.Value:
    """The predicates are `false`, seven ordered ones, their negations in another order, and `true`."""
    a, b = map(_widened, op.operands)
    predicate = op.attributes["predicate"].value
    number = {8: 6, 9: 5, 10: 4, 11: 3, 12: 2, 13: 1, 14: 7, 15: 0}.get(predicate, predicate)
    if number == 0:
        ordered = constant(0, scalar_type(DType.BOOL))
    elif number == 6:
        ordered = elemwise(Kind.OR, elemwise(Kind.LT, a, b), elemwise(Kind.GT, a, b))
    elif number == 7:
        ordered = elemwise(Kind.NOT, elemwise(Kind.OR, elemwise(Kind.ISNAN, a), elemwise(Kind.ISNAN, b)))
    else:
        ordered = elemwise((Kind.EQ, Kind.GT, Kind.GE, Kind.LT, Kind.LE)[number - 1], a, b)
    return ordered if predicate < 8 else elemwise(Kind.NOT, ordered)


def _ignoring_nan(kind: Kind, a: ir.Value, b: ir.Value) -> ir.Value:
    either = elemwise(Kind.SELECT, elemwise(Kind.ISNAN, b), a, elemwise(kind, a, b))
    return elemwise(Kind.SELECT, elemwise(Kind.ISNAN, a), b, either)


def _copysign(magnitude: ir.Value, sign: ir.Value) -> ir.Value:
    bits = elemwise(Kind.BITCAST, sign, result=ir.IntegerType.get_signless(_dtype(sign).bits))
    size = elemwise(Kind.ABS, magnitude)
    return elemwise(Kind.SELECT, elemwise(Kind.LT, bits, _like(bits, 0)), elemwise(Kind.NEG, size), size)


def _odd(function: _Function) -> _Function:
    """Extend a function of a magnitude to negative numbers."""
    return lambda x, *rest: _copysign(function(elemwise(Kind.ABS, x), *rest), x)


def _round_half_up(x: ir.Value) -> ir.Value:
    whole = elemwise(Kind.FLOOR, x)
    up = elemwise(Kind.GE, elemwise(Kind.SUB, x, whole), _like(x, 0.5))
    return elemwise(Kind.ADD, whole, cast(up, x.type))


def _atanh(x: ir.Value) -> ir.Value:
    difference = elemwise(Kind.SUB, elemwise(Kind.LOG1P, x), elemwise(Kind.LOG1P, elemwise(Kind.NEG, x)))
    return elemwise(Kind.MUL, difference, _like(x, 0.5))


def _truncate_float(op: ir.OpView) -> ir.Value | None:
    rounds_to_even = "roundingmode" not in op.attributes or op.attributes["roundingmode"].value == 0
    return op.operands[0] if rounds_to_even else None


def _signed_source(op: ir.OpView) -> ir.Value:
    return _widened(op.operands[0]) if _dtype(op.operands[0]) is DType.BOOL else op.operands[0]


def _unsigned_source(op: ir.OpView) -> ir.Value:
    value = op.operands[0]
    bits = _dtype(value).bits
    return value if bits == 1 or _is_natural(value) else cast(value, ir.IntegerType.get_unsigned(bits))


def _affine(kind: Kind) -> _Rule:
    def rule(op: ir.OpView) -> ir.Value:
        map_, operands = op.attributes["map"].value, list(op.operands)
        values = [evaluate(result, operands[: map_.n_dims], operands[map_.n_dims :]) for result in map_.results]
        return build.index(reduce(partial(indices.apply, kind), values))

    return rule


_SAME_NAME = "ceil floor sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos atan2 tanh erf fma isnan isinf"
_SAME_NAME += " tan asin acos atan sinh cosh erfc cbrt log10"
_RULES: dict[str, _Rule] = {
    **{f"arith.{name}{suffix}": _signed(Kind[name.upper()]) for name in ("add", "sub", "mul") for suffix in "if"},
    **{f"arith.{name}i": _bitwise(Kind[name.upper()]) for name in ("and", "or", "xor")},
    **{f"math.{name}": _signed(Kind[name.upper()]) for name in _SAME_NAME.split(" ")},
    "arith.divsi": _signed(_truncated_quotient),
    "arith.remsi": _signed(_truncated_remainder),
    "arith.floordivsi": _signed(Kind.DIV),
    "arith.ceildivsi": _signed(Kind.CDIV),
    "arith.divui": _as_unsigned(Kind.DIV),
    "arith.remui": _as_unsigned(Kind.REM),
    "arith.ceildivui": _as_unsigned(Kind.CDIV),
    "arith.minsi": _signed(Kind.MIN),
    "arith.maxsi": _signed(Kind.MAX),
    "arith.minui": _as_unsigned(Kind.MIN),
    "arith.maxui": _as_unsigned(Kind.MAX),
    "arith.shli": _signed(Kind.SHL),
    "arith.shrsi": _signed(Kind.SHR),
    "arith.shrui": _as_unsigned(Kind.SHR),
    "arith.cmpi": _compare_integers,
    "arith.divf": _signed(Kind.DIV),
    "arith.remf": _signed(_odd(lambda a, b: elemwise(Kind.REM, a, elemwise(Kind.ABS, b)))),
    "arith.negf": _signed(Kind.NEG),
    "arith.minimumf": _signed(Kind.MIN),
    "arith.maximumf": _signed(Kind.MAX),
    "arith.minnumf": _signed(partial(_ignoring_nan, Kind.MIN)),
    "arith.maxnumf": _signed(partial(_ignoring_nan, Kind.MAX)),
    "arith.cmpf": _compare_floats,
    "arith.select": lambda op: elemwise(Kind.SELECT, *op.operands),
    "arith.bitcast": lambda op: elemwise(Kind.BITCAST, op.operands[0], result=op.result.type),
    **dict.fromkeys(("arith.extsi", "arith.sitofp", "arith.index_cast"), _signed_source),
    **dict.fromkeys(("arith.extui", "arith.uitofp", "arith.index_castui"), _unsigned_source),
    **dict.fromkeys(("arith.trunci", "arith.extf", "arith.fptosi"), lambda op: op.operands[0]),
    "arith.fptoui": lambda op: cast(op.operands[0], ir.IntegerType.get_unsigned(max(_dtype(op.result).bits, 8))),
    "arith.truncf": _truncate_float,
    "math.absf": _signed(Kind.ABS),
    "math.absi": _signed(Kind.ABS),
    "math.ctpop": lambda op: elemwise(Kind.POPCOUNT, _unsigned(op.operands[0])),
    "math.ctlz": _leading_zeros,
    "math.cttz": _trailing_zeros,
    "math.copysign": _signed(_copysign),
    "math.roundeven": _signed(Kind.ROUND),
    "math.round": _signed(_odd(_round_half_up)),
    "math.trunc": _signed(_odd(partial(elemwise, Kind.FLOOR))),
    "math.clampf": _signed(lambda x, low, high: elemwise(Kind.MAX, elemwise(Kind.MIN, x, high), low)),
    "math.isfinite": _signed(lambda x: elemwise(Kind.LT, elemwise(Kind.ABS, x), _like(x, math.inf))),
    "math.powf": _signed(Kind.POW),
    "math.fpowi": _signed(lambda x, n: elemwise(Kind.POW, x, cast(n, x.type))),
    "math.atanh": _signed(_atanh),
    "affine.apply": _affine(Kind.ADD),
    "affine.min": _affine(Kind.MIN),
    "affine.max": _affine(Kind.MAX),
}
