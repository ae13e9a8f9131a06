"""One description of where the elements of a tile are, in memory or in the registers of many threads.

Each dimension is a list of factors, the slowest first. An index is split into one digit for each factor, and a digit
moves along its factor's axis by its stride. Here a 4x4 tile is spread over 8 lanes that hold two neighbours each:

>>> layout = Layout.parse("[4:2@lane] [2:1@lane, 2:1@reg]")
>>> layout.position((3, 1), Axis.LANE), layout.position((3, 1), Axis.REGISTER)
(6, 1)
>>> layout.element({Axis.LANE: 6, Axis.REGISTER: 1})
[3, 1]

Lanes, warps and blocks that no factor tells apart hold copies: that is how each thread of a row has the row's sum.

The arithmetic is written once, for Python's integers and for any class with their operators, so the same methods
serve tests and the code generator.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

SWIZZLE_WIDTHS_BYTES = (128, 64, 32)


class Axis(StrEnum):
    MEMORY = "mem"  # In elements.
    REGISTER = "reg"
    LANE = "lane"
    WARP = "warp"
    BLOCK = "block"  # Of a cluster.


THREAD_AXES = (Axis.LANE, Axis.WARP, Axis.BLOCK)


@dataclass(frozen=True)
class Factor:
    extent: int
    stride: int
    axis: Axis

    def __post_init__(self) -> None:
        if self.extent < 1 or self.stride < 1:
            raise ValueError(f"the factor {self} needs a positive extent and stride")

    def __str__(self) -> str:
        return f"{self.extent}:{self.stride}@{self.axis}"


@dataclass(frozen=True)
class Layout:
    dimensions: tuple[tuple[Factor, ...], ...]
    swizzle_bytes: int = 0

    def __post_init__(self) -> None:
        # A factor of 1 moves nothing. Without them, layouts that mean the same are more often equal.
        object.__setattr__(self, "dimensions", tuple(tuple(f for f in d if f.extent > 1) for d in self.dimensions))
        if self.swizzle_bytes not in (0, *SWIZZLE_WIDTHS_BYTES):
            raise ValueError(f"a swizzle is 32, 64 or 128 bytes wide, not {self.swizzle_bytes}")
        for axis in Axis:
            reach = 1
            for factor in sorted(self._along(axis), key=lambda factor: factor.stride):
                fits = factor.stride == reach if axis is Axis.REGISTER else factor.stride % reach == 0
                if factor.stride < reach or not (fits or axis is Axis.MEMORY):
                    raise ValueError(f"the factor {factor} leaves a gap, or puts two elements in one place")
                reach = (
                    reach + (factor.extent - 1) * factor.stride
                    if axis is Axis.MEMORY
                    else factor.extent * factor.stride
                )

    @staticmethod
    def parse(text: str) -> "Layout":
        """The inverse of `str`."""
        whole = re.fullmatch(r"((?:\s*\[[^\[\]]*\])*)(?:\s*swizzle (\d+))?\s*", text)
        if whole is None:
            raise ValueError("a layout is one `[extent:stride@axis, ...]` for each dimension, then `swizzle N`")
        dimensions = [[_factor(item) for item in items.split(",") if item] for items in re.findall(r"\[(.*?)\]", text)]
        return Layout(tuple(map(tuple, dimensions)), int(whole[2] or 0))

    def __str__(self) -> str:
        text = " ".join(f"[{', '.join(map(str, factors))}]" for factors in self.dimensions)
        return f"{text} swizzle {self.swizzle_bytes}" if self.swizzle_bytes else text

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(factor.extent for factor in factors) for factors in self.dimensions)

    def _along(self, axis: Axis) -> Iterator[Factor]:
        return (factor for factors in self.dimensions for factor in factors if factor.axis is axis)

    def span(self, axis: Axis) -> int:
        """How many positions along `axis` the tile takes up, gaps included."""
        return 1 + sum((factor.extent - 1) * factor.stride for factor in self._along(axis))

    def count(self, axis: Axis) -> int:
        """How many positions along `axis` hold different elements."""
        return math.prod(factor.extent for factor in self._along(axis))

    def period(self, axis: Axis) -> int:
        """After how many positions along `axis` the copies start again."""
        return max((factor.extent * factor.stride for factor in self._along(axis)), default=1)

    def has_runs(self, dimension: int, length: int) -> bool:
        """Whether each `length` neighbours along a dimension, from a multiple of that, lie so in memory too."""
        own = self.dimensions[dimension][-1:]
        others = [factor for factors in self.dimensions for factor in factors if factor not in own]
        is_dense = any(factor.stride == 1 and factor.extent % length == 0 for factor in own)
        return is_dense and all(factor.stride % length == 0 for factor in others)

    def resized(self, shape: Sequence[int]) -> "Layout | None":
        """The same spread over threads for a longer or a shorter tile, or None if a dimension is too short for it.

        >>> str(Layout.parse("[8:4@reg, 32:1@lane, 4:1@reg]").resized([256]))
        '[2:4@reg, 32:1@lane, 4:1@reg]'
        """
        dimensions, spare = [], self.span(Axis.REGISTER)
        for factors, old, extent in zip(self.dimensions, self.shape, shape, strict=True):
            inner = tuple(itertools.dropwhile(lambda factor: factor.axis is Axis.REGISTER, factors))
            repeats, rest = divmod(extent, math.prod(factor.extent for factor in inner))
            if rest or not repeats:
                return None
            dimensions.append(factors if extent == old else (Factor(repeats, spare, Axis.REGISTER), *inner))
            spare *= repeats
        return Layout(_packed(dimensions))

    def select(self, dimensions: Sequence[int]) -> "Layout":
        """The layout of a tile with only these dimensions, in this order, of which each thread holds the same part.

        >>> str(Layout.parse("[2:2@reg, 8:4@lane] [4:1@lane, 2:1@reg]").select([0]))
        '[2:1@reg, 8:4@lane]'
        """
        return Layout(_packed([self.dimensions[dimension] for dimension in dimensions]), self.swizzle_bytes)

    def spreads(self) -> list[list[tuple[int, Factor]]]:
        """For each dimension, the factors that pick a thread, each with the step that it makes in the index.

        Tiles whose spreads are equal have the same elements in each thread, however they number their registers.
        """
        found = []
        for factors in self.dimensions:
            spread, step = list[tuple[int, Factor]](), 1
            for factor in reversed(factors):
                below, last = spread[-1] if spread else (0, factor)
                if (step, factor.stride, factor.axis) == (below * last.extent, last.stride * last.extent, last.axis):
                    spread[-1] = (below, Factor(last.extent * factor.extent, last.stride, last.axis))
                elif factor.axis is not Axis.REGISTER:
                    spread.append((step, factor))
                step *= factor.extent
            found.append(spread)
        return found

    def position(self, element: Sequence[Any], axis: Axis) -> Any:
        """Where along `axis` an element is."""
        total: Any = 0
        for index, factors in zip(element, self.dimensions, strict=True):
            below = math.prod(factor.extent for factor in factors)
            for number, factor in enumerate(factors):
                below //= factor.extent
                if factor.axis is axis:
                    digit = index // below
                    total = total + (digit % factor.extent if number else digit) * factor.stride
        return total

    def element(self, positions: Mapping[Axis, Any]) -> list[Any]:
        """The element at these positions, and at 0 along the other axes. The parts for different axes add up."""
        element = []
        for factors in self.dimensions:
            index: Any = 0
            below = math.prod(factor.extent for factor in factors)
            for factor in factors:
                below //= factor.extent
                if factor.axis in positions:
                    index = index + positions[factor.axis] // factor.stride % factor.extent * below
            element.append(index)
        return element

    def swizzle(self, offset_bytes: Any) -> Any:
        """Permute the 16-byte chunks of each 128 bytes, so that a column spreads over the banks.

        >>> [Layout((), swizzle_bytes=64).swizzle(row * 128) % 128 for row in range(6)]
        [0, 16, 32, 48, 0, 16]
        """
        if not self.swizzle_bytes:
            return offset_bytes
        return offset_bytes ^ (offset_bytes // 128 % (self.swizzle_bytes // 16) * 16)


def _packed(dimensions: Sequence[tuple[Factor, ...]]) -> tuple[tuple[Factor, ...], ...]:
    """With the registers numbered in the same order, but with no gaps."""
    registers = [factor for factors in dimensions for factor in factors if factor.axis is Axis.REGISTER]

    def packed(factor: Factor) -> Factor:
        below = math.prod(other.extent for other in registers if other.stride < factor.stride)
        return Factor(factor.extent, below, factor.axis) if factor.axis is Axis.REGISTER else factor

    return tuple(tuple(map(packed, factors)) for factors in dimensions)


def _factor(text: str) -> Factor:
    found = re.fullmatch(rf"\s*(\d+):(\d+)@({'|'.join(Axis)})\s*", text)
    if found is None:
        raise ValueError(f"`{text.strip()}` is not `extent:stride@axis`, with an axis among {', '.join(Axis)}")
    return Factor(int(found[1]), int(found[2]), Axis(found[3]))
