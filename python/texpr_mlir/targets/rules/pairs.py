"""Widen narrow weights two at a time, in arithmetic of 16 bits. PTX ISA, "Half Precision Floating-Point Instructions".

    bf16((w - 8) * scale + zero)   =>   fma.rn.bf16x2((bits of w | bits of 128) - 136, scale, zero)

It applies where the result's type holds each operand exactly, so that the one rounding is that of the conversion. It
halves the instructions, and leaves few on the pipe that integers and conversions share.
"""

import math
from collections.abc import Callable
from functools import reduce

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op, literal_of
from texpr_mlir.dialect.types import dtype_of, is_index
from texpr_mlir.targets.nvvm import instructions
from texpr_mlir.targets.nvvm.signless import as_vector, constant, i32, integer, intrinsic, register_type, resize

Both = Callable[[ir.Value], list[ir.Value]]  # What stands for a value of a statement's body, at two points.
_Pair = Callable[[Both], ir.Value]

_MANTISSA_BITS = {DType.F16: 10, DType.BF16: 7}
_NORMAL_EXPONENT = 13  # Up to here, either way, both types have all their bits.
_HALVES = 0x10001


def in_pairs(op: ir.OpView) -> Callable[[Both], list[ir.Value]] | None:
    """What builds two results of an op, if it is such a conversion."""
    if not (source := _operands(op.results[0], Kind.CAST)) or dtype_of(op.results[0].type) not in _MANTISSA_BITS:
        return None
    reader = _Reader(dtype_of(op.results[0].type))
    if (pair := reader.rounded(source[0])) is None or not reader.has_weights:
        return None

    def halves(both: Both) -> list[ir.Value]:
        vector = pair(both)
        return [llvm.extractelement(vector, i32(n)) for n in range(2)]

    return halves


def _operands(value: ir.Value, kind: Kind) -> list[ir.Value]:
    op = defining_op(value)
    return list(op.operands) if isinstance(op, ElemwiseOp) and op.kind is kind and not is_index(value) else []


def _word(values: list[ir.Value]) -> ir.Value:
    """With one field at the bottom of each half, and anything above those."""
    wide = [op.operands[0] if isinstance(op := defining_op(x), arith.TruncIOp) else x for x in values]
    low, high = (resize(value, 32, signed=False) for value in wide)
    return arith.ori(arith.andi(low, i32(0xFFFF)), arith.shli(high, i32(16)))


class _Reader:
    def __init__(self, dtype: DType):
        self._dtype, self._mantissa_bits, self.has_weights = dtype, _MANTISSA_BITS[dtype], False

    def rounded(self, value: ir.Value) -> _Pair | None:
        """One product, with or without a sum."""
        if dtype_of(value.type) is not DType.F32 or self._exact(value):
            return self._exact(value)
        added, less = _operands(value, Kind.ADD), _operands(value, Kind.SUB)
        spellings = [[*_operands(x, Kind.MUL), y] for x, y in filter(None, (added, added[::-1], less))]
        spelt = next((own for own in spellings if len(own) == 3), _operands(value, Kind.FMA))
        operands = spelt or _operands(value, Kind.MUL)
        if not operands or len(pairs := list(filter(None, map(self._exact, operands)))) < len(operands):
            return None

        def build(both: Both) -> ir.Value:
            a, b, *c = (pair(both) for pair in pairs)
            return intrinsic("llvm.fma", a.type, a, b, arith.negf(c[0]) if less else c[0]) if c else arith.mulf(a, b)

        return build

    def _exact(self, value: ir.Value) -> _Pair | None:
        [source] = (dtype_of(value.type) is DType.F32 and _operands(value, Kind.CAST)) or [value]
        if is_index(source):
            return None
        if (number := literal_of(value)) is not None:
            fraction, exponent = math.frexp(number)
            is_exact = fraction * 2 ** (self._mantissa_bits + 1) % 1 == 0 and abs(exponent) <= _NORMAL_EXPONENT
            return (lambda _: self._number(number)) if is_exact else None
        if dtype_of(source.type) is self._dtype:
            return lambda both: as_vector(both(source))
        if dtype_of(source.type) is DType.F4E2M1:
            self.has_weights = True
            return lambda both: self._from_e2m1(both(source))
        return self._integers(value)

    def _integers(self, value: ir.Value) -> _Pair | None:
        """Fields of bits, each added or subtracted, and a literal. Above 2^mantissa_bits, the last place counts 1."""
        unit, offset, pending = 2**self._mantissa_bits, 0.0, [(value, 1)]
        fields: list[tuple[ir.Value, int, int, int]] = []  # Each with its sign, its mask, and its own sign bit.
        while pending:
            own, sign = pending.pop()
            dtype, added, less = dtype_of(own.type), _operands(own, Kind.ADD), _operands(own, Kind.SUB)
            masks = [mask for mask in map(literal_of, _operands(own, Kind.AND)) if mask is not None and 0 < mask < unit]
            if literal_of(own) is None and not dtype.is_float and (masks or 2 < 2**dtype.bits <= unit):
                flip = 2 ** (dtype.bits - 1) if dtype.is_signed and not masks else 0
                fields.append((own, sign, int(masks[0]) if masks else 2**dtype.bits - 1, flip))
            elif (number := literal_of(own)) is not None and abs(number) <= unit and number % 1 == 0:
                offset += sign * number
            elif dtype in (DType.I32, DType.F32) and (terms := added or less or _operands(own, Kind.CAST)):
                if is_index(terms[0]):
                    return None
                pending += zip(terms, (sign, -sign if less else sign), strict=False)
            else:
                return None
        if not fields or abs(offset) + sum(mask for *_, mask, _ in fields) > unit:
            return None
        self.has_weights = True

        def build(both: Both) -> ir.Value:
            terms = []
            for n, (own, sign, mask, flip) in enumerate(fields):
                bits = arith.xori(llvm.bitcast(integer(32), self._number(unit)), i32(flip * _HALVES))
                raised = self._from_word(instructions.masked_xor(_word(both(own)), mask * _HALVES, bits))
                start = self._number(offset * (n == 0) - sign * (unit + flip))
                terms.append(arith.addf(start, raised) if sign > 0 else arith.subf(start, raised))
            return reduce(arith.addf, terms)

        return build

    def _from_e2m1(self, values: list[ir.Value]) -> ir.Value:
        """With its sign and its other bits in their places, it is scaled down by a power of two, subnormals too."""
        shift = self._mantissa_bits - 1
        word, exponent_bits = arith.andi(_word(values), i32(15 * _HALVES)), 15 - self._mantissa_bits
        # Two copies, one for the sign and one for the rest. In `f16` they meet, in a bit that neither needs.
        copies = arith.ori(arith.shli(word, i32(shift)), arith.shli(word, i32(12)))
        both = arith.andi(copies, i32((7 << shift | 8 << 12) * _HALVES))
        return arith.mulf(self._from_word(both), self._number(2.0 ** (2 ** (exponent_bits - 1) - 2)))

    def _from_word(self, word: ir.Value) -> ir.Value:
        return llvm.bitcast(ir.VectorType.get([2], register_type(self._dtype)), word)

    def _number(self, number: float) -> ir.Value:
        return as_vector([constant(float(number), register_type(self._dtype))] * 2)
