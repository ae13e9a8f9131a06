"""The shapes in which products are tiled."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TileShape:
    rows: int
    columns: int
    depth: int


# The widest product instruction for two warpgroups, and a depth of one swizzled row.
TENSOR_CORE_PRODUCT = TileShape(128, 256, 64)
# For 256 threads that each hold a THREAD_PRODUCT.
SCALAR_PRODUCT = TileShape(128, 128, 16)
THREAD_PRODUCT = TileShape(8, 8, 4)
# Sums of 8 bytes take two registers each.
WIDE_SCALAR_PRODUCT = TileShape(64, 64, 16)
