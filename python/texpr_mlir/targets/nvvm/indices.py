"""An index in a kernel, with what is known of it: it folds if it is constant, and takes 32 bits if it fits them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.analysis.facts import INTERVAL_RULES
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.dialect.indices import FOLDS, TESTS
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.targets.nvvm.signless import compare, constant, integer, integer_function, resize

_EXACT = {Kind.ADD: arith.addi, Kind.SUB: arith.subi, Kind.MUL: arith.muli}


@dataclass(frozen=True, eq=False)
class Int:
    value: ir.Value | None  # An i32 or an i64. None for a constant.
    interval: Interval
    # The value is `residue` plus a multiple of `modulus`. This is how a register's number is found in an index.
    modulus: int = 1
    residue: int = 0

    @staticmethod
    def of(number: "Int | int") -> "Int":
        return number if isinstance(number, Int) else Int(None, Interval(number, number), 0, number)

    @staticmethod
    def holding(value: ir.Value, interval: Interval) -> "Int":
        if interval.constant is not None:
            return Int.of(interval.constant)
        return Int(resize(value, 32, signed=True) if interval.fits(32) else value, interval)

    @property
    def constant(self) -> int | None:
        return self.interval.constant

    @property
    def bits(self) -> int:
        return 32 if self.interval.fits(32) else 64

    def assuming(self, interval: Interval) -> "Int":
        known = self.interval.meet(interval)
        return Int.of(known.low) if self.value is None or known.constant is not None else replace(self, interval=known)

    def as_bits(self, bits: int) -> ir.Value:
        if self.value is None:
            return constant(self.residue, integer(bits))
        return resize(self.value, bits, signed=self.interval.low < 0)

    def apply(self, kind: Kind, operand: "Int | int") -> "Int":
        a, b = self, Int.of(operand)
        if a.constant is not None and b.constant is not None:
            return Int.of((FOLDS[kind](a.constant, b.constant) + 2**63) % 2**64 - 2**63)
        if (simple := _simplified(kind, a, b)) is not None:
            return simple
        interval = INTERVAL_RULES[kind](a.interval, b.interval)
        if interval.constant is not None:
            return Int.of(interval.constant)
        bits = max(a.bits, b.bits, 32 if interval.fits(32) else 64)
        wraps = interval == Interval()
        value = _emit(kind, a, b, bits, wraps)
        return Int(value, interval) if wraps else Int(value, interval, *_congruence(kind, a, b))

    def test(self, kind: Kind, operand: "Int | int") -> ir.Value:
        other = Int.of(operand)
        if self.constant is not None and other.constant is not None:
            return constant(TESTS[kind](self.constant, other.constant), integer(1))
        bits = max(self.bits, other.bits)
        return compare(kind, self.as_bits(bits), other.as_bits(bits))

    def is_inside(self, extent: "Int") -> ir.Value | None:
        """Whether 0 <= self < extent, or None if that is certain. The extent is not negative."""
        if self.interval.low >= 0 and self.interval.high < extent.interval.low:
            return None
        bits = max(self.bits, extent.bits)
        return compare(Kind.LT, self.as_bits(bits), extent.as_bits(bits), signed=False)

    def __add__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.ADD, other)

    def __sub__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.SUB, other)

    def __mul__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.MUL, other)

    def __floordiv__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.DIV, other)

    def __mod__(self, other: "Int | int") -> "Int":
        return self.apply(Kind.REM, other)

    def __xor__(self, other: "Int") -> "Int":
        """For offsets in shared memory, which are small and not negative."""
        if self.constant is not None and other.constant is not None:
            return Int.of(self.constant ^ other.constant)
        return Int(arith.xori(self.as_bits(32), other.as_bits(32)), Interval(0, 2**20))

    __radd__ = __add__
    __rmul__ = __mul__


def _simplified(kind: Kind, a: Int, b: Int) -> Int | None:
    if kind in (Kind.ADD, Kind.MUL) and a.constant is not None:
        a, b = b, a
    number = b.constant
    if (kind in (Kind.ADD, Kind.SUB) and number == 0) or (kind in (Kind.MUL, Kind.DIV, Kind.CDIV) and number == 1):
        return a
    if kind is Kind.REM and number is not None and number > 0:
        if a.modulus % number == 0:
            return Int.of(a.residue % number)
        return a if a.interval.low >= 0 and a.interval.high < number else None
    if kind in (Kind.MIN, Kind.MAX):
        for low, high in ((a, b), (b, a)):
            if low.interval.high <= high.interval.low:
                return low if kind is Kind.MIN else high
    return None


def _emit(kind: Kind, a: Int, b: Int, bits: int, wraps: bool) -> ir.Value:
    x, number = a.as_bits(bits), b.constant
    if kind in (Kind.DIV, Kind.REM) and number is not None and number > 0 and number.bit_count() == 1:
        if kind is Kind.REM:
            return arith.andi(x, constant(number - 1, x.type))
        return (arith.shrui if a.interval.low >= 0 else arith.shrsi)(x, constant(number.bit_length() - 1, x.type))
    y = b.as_bits(bits)
    if kind in _EXACT and not wraps:
        return _EXACT[kind](x, y, overflow_flags=ir.Attribute.parse("#arith.overflow<nsw>"))
    if kind not in (Kind.MIN, Kind.MAX, *_EXACT) and a.interval.low >= 0 and b.interval.low > 0:
        if kind is Kind.REM:
            return arith.remui(x, y)
        return arith.divui(x if kind is Kind.DIV else arith.addi(x, arith.subi(y, constant(1, x.type))), y)
    return integer_function(kind, [x, y], signed=True)


def _congruence(kind: Kind, a: Int, b: Int) -> tuple[int, int]:
    if kind in (Kind.ADD, Kind.SUB):
        modulus = math.gcd(a.modulus, b.modulus)
    elif kind is Kind.MUL:
        modulus = math.gcd(a.modulus * b.modulus, a.modulus * b.residue, b.modulus * a.residue)
    elif kind is Kind.DIV and b.constant is not None and b.constant > 0 and a.modulus % b.constant == 0:
        modulus = a.modulus // b.constant
    else:
        return 1, 0
    return modulus, FOLDS[kind](a.residue, b.residue) % modulus


def delinearise(linear: Int, extents: Sequence[Int]) -> list[Int]:
    """The point of a box that is `linear` in row-major order. It is inside, so no extent is 0."""
    point = []
    for axis, extent in reversed(list(enumerate(extents))):
        positive = extent.assuming(Interval(low=1))
        index = linear % positive if axis else linear
        point.append(index.assuming(Interval(0, positive.interval.high - 1)))
        linear = linear // positive if axis else linear
    return point[::-1]
