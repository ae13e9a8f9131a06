"""Intervals of 64-bit integers. A result that could wrap is the whole range. No MLIR."""

from dataclasses import dataclass

_LEAST, _GREATEST = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class Interval:
    """Both ends are included.

    >>> Interval(0, 9) * Interval(64, 64) + Interval(-1, 63)
    Interval(low=-1, high=639)
    >>> Interval(0, 99).rem(Interval(8, 8)), Interval(0, 99).cdiv(Interval(8, 8))
    (Interval(low=0, high=7), Interval(low=0, high=13))
    """

    low: int = _LEAST
    high: int = _GREATEST

    @staticmethod
    def around(*values: int) -> "Interval":
        low, high = min(values), max(values)
        return Interval(low, high) if low >= _LEAST and high <= _GREATEST else Interval()

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high else None

    def fits(self, bits: int) -> bool:
        return -(2 ** (bits - 1)) <= self.low and self.high < 2 ** (bits - 1)

    def meet(self, other: "Interval") -> "Interval":
        """The intersection. An empty one belongs to code that never runs, so any one value stands for it."""
        low = max(self.low, other.low)
        return Interval(low, max(low, min(self.high, other.high)))

    def __add__(self, other: "Interval") -> "Interval":
        return Interval.around(self.low + other.low, self.high + other.high)

    def __sub__(self, other: "Interval") -> "Interval":
        return Interval.around(self.low - other.high, self.high - other.low)

    def __mul__(self, other: "Interval") -> "Interval":
        return Interval.around(*(a * b for a in (self.low, self.high) for b in (other.low, other.high)))

    def _divisors(self) -> list[int]:
        """The divisors at which a quotient can be extreme."""
        return [d for d in (self.low, self.high, -1, 0, 1) if self.low <= d <= self.high]

    def div(self, other: "Interval") -> "Interval":
        return Interval.around(*(a // d if d else 0 for a in (self.low, self.high) for d in other._divisors()))

    def cdiv(self, other: "Interval") -> "Interval":
        return Interval.around(*(-(-a // d) if d else 0 for a in (self.low, self.high) for d in other._divisors()))

    def rem(self, other: "Interval") -> "Interval":
        if self.constant is not None and other.constant is not None:
            return Interval.around(self.low % other.low if other.low else 0)
        high = max(other.high - 1, 0)
        return Interval(min(other.low + 1, 0), min(high, self.high) if self.low >= 0 else high)

    def min(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), min(self.high, other.high))

    def max(self, other: "Interval") -> "Interval":
        return Interval(max(self.low, other.low), max(self.high, other.high))
