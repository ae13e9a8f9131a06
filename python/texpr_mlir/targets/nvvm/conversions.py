"""Convert between element types, as the language defines it."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.targets.nvvm.signless import compare, constant, integer, intrinsic, register_type, resize


@dataclass(frozen=True)
class _Format:
    mantissa_bits: int
    bias: int
    greatest: float = 0.0


_FORMATS = {
    DType.F4E2M1: _Format(1, 1, 6.0),
    DType.F8E4M3: _Format(3, 7, 448.0),
    DType.F8E5M2: _Format(2, 15, 57344.0),
    DType.F32: _Format(23, 127),
    DType.F64: _Format(52, 1023),
}
_PAIRS = {DType.F8E4M3: "e4m3x2", DType.F8E5M2: "e5m2x2"}
_F32_DIGITS = 24
_STICKY_BITS = 14  # Of 24 digits, the most that can be lost while two stay below the 8 of a bf16.


def convert(value: ir.Value, source: DType, target: DType) -> ir.Value:
    if source == target:
        return value
    type_ = register_type(target)
    if source.is_packed:
        wide = _from_4_bits(value) if source.is_float else resize(value, 32, signed=source.is_signed)
        return convert(wide, DType.F32 if source.is_float else DType.I32, target)
    if source.is_float and source.bits < 32:
        wide = _from_8_bits(value, source) if source.bits == 8 else arith.extf(ir.F32Type.get(), value)
        return convert(wide, DType.F32, target)
    if target is DType.BOOL:
        zero = constant(0, value.type)
        return arith.cmpf(arith.CmpFPredicate.UNE, value, zero) if source.is_float else compare(Kind.NE, value, zero)
    if not target.is_float:
        if source.is_float:
            return intrinsic("llvm.fptosi.sat" if target.is_signed else "llvm.fptoui.sat", type_, value)
        return resize(value, target.bits, signed=source.is_signed)
    if not source.is_float:
        through = target if target.bits >= 32 else DType.F32
        value = _sticky(value, source) if target is DType.BF16 else value  # Other narrow floats end below 2^24.
        converted = (arith.sitofp if source.is_signed else arith.uitofp)(register_type(through), value)
        return convert(converted, through, target)
    if target.bits <= 8:
        return _to_small_float(value, source, target)
    return (arith.extf if target.bits > source.bits else arith.truncf)(type_, value)


def convert_f8(value: ir.Value, source: DType, target: DType) -> ir.Value | None:
    """By the instructions that newer GPUs have, if it is to or from `f8`. They too saturate infinities."""
    if source != target and source in _PAIRS:
        halves = ir.VectorType.get([2], ir.F16Type.get())
        pair = intrinsic(f"llvm.nvvm.{_PAIRS[source]}.to.f16x2.rn", halves, arith.extui(integer(16), value))
        return convert(llvm.extractelement(pair, constant(0, integer(32))), DType.F16, target)
    if target not in _PAIRS or source not in (DType.F32, DType.F16, DType.BF16):
        return None
    wide = convert(value, source, DType.F32)
    return arith.trunci(integer(8), intrinsic(f"llvm.nvvm.ff.to.{_PAIRS[target]}.rn", integer(16), wide, wide))


def reinterpret(value: ir.Value, type_: ir.Type) -> ir.Value:
    return value if value.type == type_ else arith.bitcast(type_, value)


def _sticky(value: ir.Value, source: DType) -> ir.Value:
    """An integer that f32 holds, and that rounds to the same bf16: any low bits are kept as one."""
    for bits in range(_F32_DIGITS, source.bits, _STICKY_BITS):
        low = constant(2 ** (bits - _F32_DIGITS + _STICKY_BITS) - 1, value.type)
        odd = arith.ori(value, arith.addi(arith.andi(value, low), low))
        moved = arith.addi(value, constant(2**bits * source.is_signed, value.type))
        is_small = compare(Kind.LT, moved, 2 ** (bits + source.is_signed), signed=False)
        value = arith.select(is_small, value, arith.andi(odd, arith.xori(low, constant(-1, value.type))))
    return value


def _from_4_bits(value: ir.Value) -> ir.Value:
    """With its sign and its other bits in their places, an f32 is the e2m1 scaled by 2^-126, subnormals too."""
    word, f32 = integer(32), ir.F32Type.get()
    spread = arith.shrsi(arith.shli(arith.extui(word, value), constant(28, word)), constant(6, word))
    return arith.mulf(arith.bitcast(f32, arith.andi(spread, constant(0x81C00000, word))), constant(2.0**126, f32))


def _from_8_bits(value: ir.Value, source: DType) -> ir.Value:
    """Through f16, whose top byte is an e5m2, and which holds an e4m3 scaled by 2^-8. sm_80 has no instruction."""
    i16, f32 = integer(16), ir.F32Type.get()
    bits = arith.extui(i16, value)
    if source is DType.F8E5M2:
        return arith.extf(f32, arith.bitcast(ir.F16Type.get(), arith.shli(bits, constant(8, i16))))
    magnitude, sign = (arith.andi(bits, constant(mask, i16)) for mask in (0x7F, 0x80))
    half = arith.ori(arith.shli(magnitude, constant(7, i16)), arith.shli(sign, constant(8, i16)))
    number = arith.mulf(arith.extf(f32, arith.bitcast(ir.F16Type.get(), half)), constant(256.0, f32))
    return arith.select(compare(Kind.EQ, magnitude, 0x7F), constant(float("nan"), f32), number)


def _to_small_float(value: ir.Value, source: DType, target: DType) -> ir.Value:
    wide, narrow, word = _FORMATS[source], _FORMATS[target], integer(source.bits)
    dropped_bits = wide.mantissa_bits - narrow.mantissa_bits

    def shifted(bits: ir.Value, count: int) -> ir.Value:
        return arith.shrui(bits, constant(count, word))

    magnitude = arith.minnumf(intrinsic("llvm.fabs", value.type, value), constant(narrow.greatest, value.type))
    bits = arith.bitcast(word, magnitude)
    # Add just under half a step, and the last kept bit, to round to even; move the exponent to the narrow bias.
    offset = 2 ** (dropped_bits - 1) - 1 - ((wide.bias - narrow.bias) << wide.mantissa_bits)
    odd = arith.andi(shifted(bits, dropped_bits), constant(1, word))
    normal = shifted(arith.addi(arith.addi(bits, odd), constant(offset, word)), dropped_bits)
    # Adding a number whose last place is the narrow type's least subnormal rounds to a count of those.
    anchor = constant(2.0 ** (1 - narrow.bias + dropped_bits), value.type)
    subnormal = arith.subi(arith.bitcast(word, arith.addf(magnitude, anchor)), arith.bitcast(word, anchor))
    is_small = arith.cmpf(arith.CmpFPredicate.OLT, magnitude, constant(2.0 ** (1 - narrow.bias), value.type))
    is_nan = arith.cmpf(arith.CmpFPredicate.UNO, value, value)
    sign_bit = 2 ** (target.bits - 1)
    unsigned = arith.select(is_nan, constant(sign_bit - 1, word), arith.select(is_small, subnormal, normal))
    sign = arith.andi(shifted(arith.bitcast(word, value), source.bits - target.bits), constant(sign_bit, word))
    if target is DType.F4E2M1:  # It has no NaN, and takes one as its greatest value.
        sign = arith.select(is_nan, constant(0, word), sign)
    return arith.trunci(integer(target.bits), arith.ori(unsigned, sign))
