"""The shape of a launch, and the names of its threads."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

Extents = tuple[int, int, int]


@dataclass(frozen=True)
class Grid:
    blocks: Extents
    threads: Extents
    dynamic_shared_bytes: int = 0
    overlaps: bool = False  # Whether it may start before the kernel ahead of it in its stream has ended.

    @cached_property
    def block_warps(self) -> int:
        return -(-prod(self.threads) // 32)

    @cached_property
    def block_lanes(self) -> int:
        """The threads of a block, rounded up to whole warps."""
        return 32 * self.block_warps

    def name(self, lane_in_grid: int) -> str:
        """
        >>> Grid((3, 2, 1), (40, 1, 1)).name(4 * 64 + 33)
        'thread 33 of block (1, 1, 0)'
        """
        block, thread = divmod(lane_in_grid, self.block_lanes)
        return f"thread {_position(thread, self.threads)} of block {_position(block, self.blocks)}"


def _position(index: int, extents: Extents) -> str:
    x, y, z = extents
    return str(index) if y == z == 1 else str((index % x, index // x % y, index // (x * y)))
