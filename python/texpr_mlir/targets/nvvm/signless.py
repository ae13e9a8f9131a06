"""Scalars as LLVM holds them, and the language's integer arithmetic on them."""

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.types import scalar_type

_Predicate = arith.CmpIPredicate
_SIGNED_TESTS = {Kind.LT: _Predicate.slt, Kind.LE: _Predicate.sle, Kind.GT: _Predicate.sgt, Kind.GE: _Predicate.sge}
_UNSIGNED_TESTS = {Kind.LT: _Predicate.ult, Kind.LE: _Predicate.ule, Kind.GT: _Predicate.ugt, Kind.GE: _Predicate.uge}
_EITHER_SIGN = {
    Kind.ADD: arith.addi,
    Kind.SUB: arith.subi,
    Kind.MUL: arith.muli,
    Kind.AND: arith.andi,
    Kind.OR: arith.ori,
    Kind.XOR: arith.xori,
}


def integer(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def register_type(dtype: DType) -> ir.Type:
    """LLVM has no floats of a byte or less, so they are held as their bits."""
    return scalar_type(dtype) if dtype.is_float and dtype.bits > 8 else integer(dtype.bits)


def memory_type(dtype: DType) -> ir.Type:
    return integer(8) if dtype.bits < 8 else register_type(dtype)


def constant(number: int | float, type_: ir.Type) -> ir.Value:
    """An integer is taken modulo its width."""
    if isinstance(type_, ir.IntegerType):
        half = 2 ** (type_.width - 1)
        attribute = ir.IntegerAttr.get(type_, (int(number) + half) % (2 * half) - half)
    else:
        attribute = ir.FloatAttr.get(type_, float(number))
    return ir.Operation.create("arith.constant", [type_], attributes={"value": attribute}).result


def i32(number: int) -> ir.Value:
    return constant(number, integer(32))


def resize(value: ir.Value, bits: int, *, signed: bool) -> ir.Value:
    if value.type.width == bits:
        return value
    return (arith.trunci if value.type.width > bits else arith.extsi if signed else arith.extui)(integer(bits), value)


def as_vector(values: list[ir.Value]) -> ir.Value:
    vector = llvm.PoisonOp(ir.VectorType.get([len(values)], values[0].type)).result
    for lane, value in enumerate(values):
        vector = llvm.InsertElementOp(vector, value, i32(lane)).result
    return vector


def packed(values: list[ir.Value]) -> ir.Value:
    """Narrow values as one 32-bit word, the first in its lowest bits."""
    return llvm.BitcastOp(integer(32), as_vector(values)).result


def intrinsic(name: str, result: ir.Type | None, *operands: ir.Value) -> ir.Value | None:
    op = llvm.CallIntrinsicOp(result, name, operands, [], [])
    return None if result is None else op.result


def compare(kind: Kind, a: ir.Value, b: ir.Value | int, *, signed: bool = True) -> ir.Value:
    predicates = {Kind.EQ: _Predicate.eq, Kind.NE: _Predicate.ne, **(_SIGNED_TESTS if signed else _UNSIGNED_TESTS)}
    return arith.cmpi(predicates[kind], a, constant(b, a.type) if isinstance(b, int) else b)


def integer_function(kind: Kind, operands: list[ir.Value], *, signed: bool) -> ir.Value:
    a, b, type_ = operands[0], operands[-1], operands[0].type
    if kind in _EITHER_SIGN:
        return _EITHER_SIGN[kind](a, b)
    match kind:
        case Kind.NEG:
            return arith.subi(constant(0, type_), a)
        case Kind.PREFER:
            return a
        case Kind.NOT:
            return arith.xori(a, constant(-1, type_))
        case Kind.ABS:
            return arith.maxsi(a, arith.subi(constant(0, type_), a)) if signed else a
        case Kind.MIN:
            return (arith.minsi if signed else arith.minui)(a, b)
        case Kind.MAX:
            return (arith.maxsi if signed else arith.maxui)(a, b)
        case Kind.POPCOUNT:
            return intrinsic("llvm.ctpop", type_, a)
        case Kind.CLZ:
            return intrinsic("llvm.ctlz", type_, a, constant(0, integer(1)))
        case Kind.SHR if signed:
            return arith.shrsi(a, arith.minui(b, constant(type_.width - 1, type_)))
        case Kind.SHL | Kind.SHR:
            shifted = (arith.shli if kind is Kind.SHL else arith.shrui)(a, b)
            return arith.select(compare(Kind.LT, b, type_.width, signed=False), shifted, constant(0, type_))
        case Kind.DIV | Kind.REM | Kind.CDIV | Kind.TILES:
            return _divide(kind, a, b, signed)
    return compare(kind, a, b, signed=signed)


def _divide(kind: Kind, a: ir.Value, b: ir.Value, signed: bool) -> ir.Value:
    """LLVM leaves a division by 0, and of the least integer by -1, undefined: those divide by 1 instead."""
    zero, one = constant(0, a.type), constant(1, a.type)
    by_zero, negates = compare(Kind.EQ, b, zero), compare(Kind.EQ, b, -1 if signed else 0)
    divisor = arith.select(arith.ori(by_zero, negates), one, b)
    quotient = (arith.divsi if signed else arith.divui)(a, divisor)
    remainder = arith.subi(a, arith.muli(quotient, divisor))
    inexact = compare(Kind.NE, remainder, zero)
    # Truncation rounded up where the signs differ, and down elsewhere.
    rounded_up = arith.andi(inexact, compare(Kind.LT, arith.xori(remainder, divisor), zero, signed=signed))
    if kind is Kind.REM:
        return arith.select(rounded_up, arith.addi(remainder, divisor), remainder)
    if kind is Kind.DIV:
        quotient = arith.subi(quotient, arith.extui(a.type, rounded_up))
    else:
        quotient = arith.addi(quotient, arith.extui(a.type, arith.xori(inexact, rounded_up)))
    return arith.select(by_zero, zero, arith.select(negates, arith.subi(zero, a), quotient))
