"""An index in a kernel, with what is known of it: it folds if it is constant, and takes 32 bits if it fits them.

An index is a stem, which is computed, plus a literal offset. Arithmetic keeps the offset apart for as long as it can.
That is how a register's number is found in an index, and how neighbouring elements are seen to share an address and a
bounds test.
"""

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.analysis.facts import INTERVAL_RULES
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.dialect.indices import FOLDS, TESTS
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.targets.nvvm.sharing import shared
from texpr_mlir.targets.nvvm.signless import compare, constant, integer, integer_function, resize

_EXACT = {Kind.ADD: arith.addi, Kind.SUB: arith.subi, Kind.MUL: arith.muli}
_ANY = Interval()  # Of a value that may have wrapped.
_MAX_OFFSET = 2**30
_MIRRORED = {Kind.GT: Kind.LT, Kind.LE: Kind.GE}


@dataclass(frozen=True, eq=False)
class Int:
    stem: ir.Value | None  # An i32 or an i64. None for a constant.
    interval: Interval  # Of the whole value.
    modulus: int = 1  # The stem is a multiple of this.
    offset: int = 0

    @staticmethod
    def of(number: "Int | int") -> "Int":
        return number if isinstance(number, Int) else _literal(number)

    @staticmethod
    def holding(value: ir.Value, interval: Interval, multiple: int = 1) -> "Int":
        if interval.constant is not None:
            return Int.of(interval.constant)
        return Int(resize(value, 32, signed=True) if interval.fits(32) else value, interval, multiple)

    @functools.cached_property
    def constant(self) -> int | None:
        return self.interval.constant

    @property
    def bits(self) -> int:
        return 32 if self.interval.fits(32) else 64

    @property
    def residue(self) -> int:
        return self.offset % self.modulus if self.modulus else self.offset

    @property
    def multiple(self) -> int:
        """A number that divides the value; 0 if the value is 0."""
        return math.gcd(self.modulus, self.offset)

    @property
    def key(self) -> Hashable:
        """Indices with equal keys are equal."""
        return self.stem, self.offset

    def assuming(self, interval: Interval) -> "Int":
        known = self.interval.meet(interval)
        if self.stem is None or known.constant is not None:
            return Int.of(known.low)
        return Int(self.stem, known, self.modulus, self.offset)

    def _moved(self, distance: int) -> "Int":
        if self.stem is None:
            return Int.of(self.offset + distance)
        if not distance:
            return self
        interval = self.interval + Interval(distance, distance)
        return Int(self.stem, interval, _kept(self.modulus, interval), self.offset + distance)

    def _rounded_down(self, step: int) -> "Int":
        """To a multiple of something that divides `step`, as far as that only takes a change of the offset."""
        grain = math.gcd(_kept(self.modulus, self.interval), step)
        if not grain or not (spare := self.offset % grain):
            return self
        if self.stem is None or self.interval == _ANY:
            return self._moved(-spare)
        low, high = (end - (end - spare) % grain - spare for end in (self.interval.low + grain - 1, self.interval.high))
        return Int(self.stem, Interval(low, max(low, high)), self.modulus, self.offset - spare)

    def as_bits(self, bits: int) -> ir.Value:
        if self.stem is None:
            return constant(self.offset, integer(bits))
        if not self.offset and self.stem.type.width == bits:
            return self.stem
        return shared(("bits", self.stem, self.offset, bits), lambda: self._computed(bits))

    def _computed(self, bits: int) -> ir.Value:
        if not self.offset:
            return resize(self.stem, bits, signed=self.interval.low < 0)
        bare = self._moved(-self.offset)
        exact = all(interval != _ANY and interval.fits(bits) for interval in (self.interval, bare.interval))
        return _exactly(Kind.ADD, bare.as_bits(bits), constant(self.offset, integer(bits)), wraps=not exact)

    def apply(self, kind: Kind, operand: "Int | int") -> "Int":
        a, b = self, Int.of(operand)
        if a.constant is not None and b.constant is not None:
            return Int.of((FOLDS[kind](a.constant, b.constant) + 2**63) % 2**64 - 2**63)
        if kind in (Kind.ADD, Kind.MUL) and a.constant is not None:
            a, b = b, a
        if (simple := _simplified(kind, a, b)) is not None:
            return simple
        interval = INTERVAL_RULES[kind](a.interval, b.interval)
        if interval.constant is not None:
            return Int.of(interval.constant)
        if (parted := _with_offset_apart(kind, a, b)) is not None:
            return parted.assuming(interval)
        bits = max(a.bits, b.bits, 32 if interval.fits(32) else 64)
        value = shared((kind, a.key, b.key, bits), lambda: _emit(kind, a, b, bits, wraps=interval == _ANY))
        return Int(value, interval, _kept(_multiple(kind, a, b), interval))

    def test(self, kind: Kind, operand: "Int | int") -> ir.Value:
        a, b = self, Int.of(operand)
        if kind in _MIRRORED:
            a, b, kind = b, a, _MIRRORED[kind]
        if a.constant is not None and b.constant is not None:
            return constant(TESTS[kind](a.constant, b.constant), integer(1))
        if kind in (Kind.LT, Kind.GE):
            a = a._rounded_down(b.multiple)
        bits = max(a.bits, b.bits)
        return shared((kind, a.key, b.key), lambda: compare(kind, a.as_bits(bits), b.as_bits(bits)))

    def is_inside(self, extent: "Int") -> ir.Value | None:
        """Whether 0 <= self < extent, or None if that is certain. The extent is not negative."""
        if self.interval.low >= 0 and self.interval.high < extent.interval.low:
            return None
        first = self._rounded_down(extent.multiple)
        bits = max(first.bits, extent.bits)
        key = ("inside", first.key, extent.key)
        return shared(key, lambda: compare(Kind.LT, first.as_bits(bits), extent.as_bits(bits), signed=False))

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
        grain = _kept(math.gcd(self.modulus, other.multiple), _ANY)
        high = self._rounded_down(grain)
        value = shared(("xor", high.key, other.key), lambda: arith.xori(high.as_bits(32), other.as_bits(32)))
        return Int(value, Interval(0, 2**20), grain)._moved(self.offset - high.offset)

    __radd__ = __add__
    __rmul__ = __mul__


@functools.lru_cache(maxsize=4096)
def _literal(number: int) -> Int:
    return Int(None, Interval(number, number), 0, number)


def _kept(modulus: int, interval: Interval) -> int:
    """Wrapping keeps only the factors of two."""
    return min(modulus & -modulus, 2**32) if interval == _ANY else modulus


def _simplified(kind: Kind, a: Int, b: Int) -> Int | None:
    number = b.constant
    if (kind in (Kind.ADD, Kind.SUB) and number == 0) or (kind in (Kind.MUL, Kind.DIV, Kind.CDIV) and number == 1):
        return a
    if kind is Kind.REM and number is not None and number > 0:
        if a.modulus % number == 0:
            return Int.of(a.offset % number)
        return a if a.interval.low >= 0 and a.interval.high < number else None
    if kind in (Kind.MIN, Kind.MAX):
        for low, high in ((a, b), (b, a)):
            if low.interval.high <= high.interval.low:
                return low if kind is Kind.MIN else high
    return None


def _with_offset_apart(kind: Kind, a: Int, b: Int) -> Int | None:
    """The result as work on the stems alone, plus an offset; or None if there is no offset that can be kept apart."""
    number = b.constant
    if kind in (Kind.ADD, Kind.SUB) or (kind is Kind.MUL and number is not None):
        offset = FOLDS[kind](a.offset, b.offset)
        if not (a.offset or (b.offset and kind is not Kind.MUL)) or abs(offset) > _MAX_OFFSET:
            return None
        return a._moved(-a.offset).apply(kind, b if kind is Kind.MUL else b._moved(-b.offset))._moved(offset)
    if kind not in (Kind.DIV, Kind.REM) or number is None or number < 1 or not a.offset:
        return None
    bare = a._moved(-a.offset)
    if a.modulus % number == 0 and _ANY not in (a.interval, bare.interval):
        return (bare // number)._moved(a.offset // number)
    high = a._rounded_down(number)
    if high.offset == a.offset:
        return None
    return high // number if kind is Kind.DIV else (high % number)._moved(a.offset - high.offset)


def _exactly(kind: Kind, x: ir.Value, y: ir.Value, *, wraps: bool) -> ir.Value:
    return _EXACT[kind](x, y, overflow_flags=None if wraps else ir.Attribute.parse("#arith.overflow<nsw>"))


def _emit(kind: Kind, a: Int, b: Int, bits: int, wraps: bool) -> ir.Value:
    x, number = a.as_bits(bits), b.constant
    if kind in (Kind.DIV, Kind.REM) and number is not None and number > 0 and number.bit_count() == 1:
        if kind is Kind.REM:
            return arith.andi(x, constant(number - 1, x.type))
        return (arith.shrui if a.interval.low >= 0 else arith.shrsi)(x, constant(number.bit_length() - 1, x.type))
    y = b.as_bits(bits)
    if kind in _EXACT:
        return _exactly(kind, x, y, wraps=wraps)
    if kind not in (Kind.MIN, Kind.MAX) and a.interval.low >= 0 and b.interval.low > 0:
        if kind is Kind.REM:
            return arith.remui(x, y)
        return arith.divui(x if kind is Kind.DIV else arith.addi(x, arith.subi(y, constant(1, x.type))), y)
    return integer_function(kind, [x, y], signed=True)


def _multiple(kind: Kind, a: Int, b: Int) -> int:
    if kind is Kind.MUL:
        return a.multiple * b.multiple
    if kind in (Kind.ADD, Kind.SUB, Kind.MIN, Kind.MAX, Kind.REM):
        return math.gcd(a.multiple, b.multiple)
    return a.multiple // abs(b.constant) if b.constant and a.multiple % b.constant == 0 and a.multiple else 1


def delinearise(linear: Int, extents: Sequence[Int]) -> list[Int]:
    """The point of a box that is `linear` in row-major order. It is inside, so no extent is 0."""
    point = []
    for axis, extent in reversed(list(enumerate(extents))):
        positive = extent.assuming(Interval(low=1))
        index = linear % positive if axis else linear
        point.append(index.assuming(Interval(0, positive.interval.high - 1)))
        linear = linear // positive if axis else linear
    return point[::-1]
