"""The kinds of `texpr.elemwise`, on scalars in registers."""

import math

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind, defining_op
from texpr_mlir.targets.nvvm.conversions import convert, reinterpret
from texpr_mlir.targets.nvvm.signless import constant, integer_function, intrinsic, register_type

LIBDEVICE_PREFIX = "__nv_"

_Test = arith.CmpFPredicate
_TESTS = {
    Kind.EQ: _Test.OEQ,
    Kind.NE: _Test.UNE,
    Kind.LT: _Test.OLT,
    Kind.LE: _Test.OLE,
    Kind.GT: _Test.OGT,
    Kind.GE: _Test.OGE,
}
_CONTRACTIBLE = {Kind.ADD: arith.addf, Kind.SUB: arith.subf, Kind.MUL: arith.mulf}
_PLAIN = {Kind.DIV: arith.divf, Kind.NEG: arith.negf, Kind.MIN: arith.minimumf, Kind.MAX: arith.maximumf}
_INTRINSICS = {
    Kind.ABS: "fabs",
    Kind.FLOOR: "floor",
    Kind.CEIL: "ceil",
    Kind.ROUND: "roundeven",
    Kind.SQRT: "sqrt",
    Kind.FMA: "fma",
}


def apply(kind: Kind, operands: list[ir.Value], source: DType, result: DType) -> ir.Value:
    """`source` is the type of the last operand."""
    if kind is Kind.SELECT:
        return arith.select(*operands)
    if kind is Kind.CAST:
        return convert(operands[0], source, result)
    if kind is Kind.BITCAST:
        return reinterpret(operands[0], register_type(result))
    if source.is_float:
        return _float_function(kind, operands)
    return integer_function(kind, operands, signed=source.is_signed)


def pinned(kind: Kind, operands: list[ir.Value]) -> ir.Value | None:
    """A product or a sum that is fused by its form alone. LLVM goes by uses and loops, which differ among variants."""
    if kind is Kind.MUL:
        return arith.mulf(*operands)
    for product, other in (operands[::-1], operands) if kind is Kind.ADD else ():
        if _is_product(product):
            return intrinsic("llvm.fma", other.type, *product.owner.operands, other)
    return None


def _float_function(kind: Kind, operands: list[ir.Value]) -> ir.Value:
    x = operands[0]

    def number(value: float) -> ir.Value:
        return constant(value, x.type)

    def over_logistic(top: ir.Value, exponent: ir.Value) -> ir.Value:
        return arith.divf(top, arith.addf(number(1), _libdevice("exp", arith.negf(exponent))))

    if kind is Kind.SUB and (_is_product(x) or not _is_product(operands[1])):
        # A product less the greatest of its like must be 0 for that one. Fused, it is the product's rounding error,
        # whose exponential overflows if the product is large.
        return arith.subf(*operands)
    if kind in _CONTRACTIBLE:
        return _CONTRACTIBLE[kind](*operands, fastmath=ir.Attribute.parse("#arith.fastmath<contract>"))
    if kind in _PLAIN:
        return _PLAIN[kind](*operands)
    if kind in _TESTS:
        return arith.cmpf(_TESTS[kind], *operands)
    if kind in _INTRINSICS:
        return intrinsic(f"llvm.{_INTRINSICS[kind]}", x.type, *operands)
    match kind:
        case Kind.EXP2 if isinstance(x.type, ir.F32Type):  # Within 2 ulp. The language lets a subnormal result be 0.
            return intrinsic("llvm.nvvm.ex2.approx.ftz", x.type, x)
        case Kind.ISNAN:
            return arith.cmpf(_Test.UNO, x, x)
        case Kind.ISINF:
            return arith.cmpf(_Test.OEQ, intrinsic("llvm.fabs", x.type, x), number(math.inf))
        case Kind.REM:
            return _remainder(*operands)
        case Kind.SIGMOID:
            return over_logistic(number(1), x)
        case Kind.SILU:
            return over_logistic(x, x)
        case Kind.GELU:  # Unlike 1 + erf, erfc keeps its precision in the negative tail.
            return arith.mulf(arith.mulf(x, number(0.5)), _libdevice("erfc", arith.mulf(x, number(-math.sqrt(0.5)))))
        case Kind.GELU_TANH:  # (1 + tanh(u)) / 2 is sigmoid(2u).
            cubic = arith.mulf(x, arith.addf(number(1), arith.mulf(number(0.044715), arith.mulf(x, x))))
            return over_logistic(x, arith.mulf(cubic, number(2 * math.sqrt(2 / math.pi))))
    return _libdevice(str(kind), *operands)


def _is_product(value: ir.Value) -> bool:
    return isinstance(defining_op(value), arith.MulFOp)


def _remainder(a: ir.Value, b: ir.Value) -> ir.Value:
    """With the divisor's sign, as in NumPy."""
    rest, zero = _libdevice("fmod", a, b), constant(0, a.type)
    differs = arith.xori(arith.cmpf(_Test.OLT, rest, zero), arith.cmpf(_Test.OLT, b, zero))
    moved = arith.select(differs, arith.addf(rest, b), rest)
    return arith.select(arith.cmpf(_Test.OEQ, rest, zero), intrinsic("llvm.copysign", a.type, zero, b), moved)


def _libdevice(name: str, *operands: ir.Value) -> ir.Value:
    """The kernel's module declares what is called, once the kernel is built."""
    type_ = operands[0].type
    symbol = LIBDEVICE_PREFIX + name + ("f" if isinstance(type_, ir.F32Type) else "")
    return llvm.CallOp(type_, operands, [], [], callee=symbol).result
