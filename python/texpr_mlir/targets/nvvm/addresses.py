"""Addresses in a shared tile that differ by constants, which an instruction then holds as its own offset."""

import math
from collections.abc import Sequence

from mlir import ir

from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.memory import Buffer, Window, locate
from texpr_mlir.targets.nvvm.pointers import advance

_SWIZZLE_ROWS = 8  # After which its pattern repeats.


def displaced(tile: Buffer, element: Sequence[Int], offset: Sequence[int]) -> ir.Value:
    """The address of `element + offset`. LLVM cannot move a constant out of a swizzle, so this does."""
    home, point = locate(tile, element)
    axes = list(range(len(offset)))
    while isinstance(tile, Window):
        kept = [axis for axis, length in enumerate(tile.lengths) if length is not None]
        axes, tile = [kept[axis] for axis in axes], tile.base
    assert home.layout is not None
    period_bytes, further_bytes = _SWIZZLE_ROWS * home.layout.swizzle_bytes or 1, 0
    for axis, rest in zip(axes, offset, strict=True):
        for slowest in home.layout.dimensions[axis][:1]:
            below, stride_bytes = home.layout.shape[axis] // slowest.extent, slowest.stride * home.dtype.size_bytes
            digits = rest // below - rest // below % (period_bytes // math.gcd(period_bytes, stride_bytes))
            rest, further_bytes = rest - digits * below, further_bytes + digits * stride_bytes
        point[axis] += rest
    return advance(home.address(point), further_bytes)
