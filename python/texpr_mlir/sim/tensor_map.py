"""Tensor maps: what `cuTensorMapEncodeTiled` and `Im2col` accept, and how their 128 bytes hold it here."""

import struct
from dataclasses import dataclass

MAP_BYTES = 128
MAP_ALIGNMENT_BYTES = 64
_MAGIC = b"TMAP"
_FORMAT = struct.Struct("<4s4BQ5Q5Q5H5B?6h4x")
_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)  # For each CUtensorMapDataType that Hopper has.
_FIRST_FLOAT_TYPE = 6
_SWIZZLE_BYTES = (0, 32, 64, 128)
_CORNER_BITS = {3: 16, 4: 8, 5: 5}  # By rank. The offsets of a load have as many.


@dataclass(frozen=True)
class TensorMap:
    """Dimensions go innermost first, and `strides_bytes[0]` is unused. Raises ValueError for what cuda.h forbids.

    An im2col map has the two `corners` of its bounding box for each dimension but the first and the last, and its
    `box` starts with the numbers of channels and of pixels.
    """

    data_type: int
    swizzle: int
    fills_with_nan: bool
    base: int
    extents: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    steps: tuple[int, ...]
    corners: tuple[tuple[int, int], ...] | None = None

    def __post_init__(self) -> None:
        if not (0 <= self.data_type < len(_ELEMENT_BYTES) and 0 <= self.swizzle < len(_SWIZZLE_BYTES)):
            raise ValueError(f"the data type {self.data_type} or the swizzle {self.swizzle} does not exist")
        if not 1 <= len(self.extents) <= 5:
            raise ValueError("a tensor map has from 1 to 5 dimensions")
        rules = {
            f"the base {self.base:#x} must be a multiple of 16": self.base % 16 == 0,
            f"the extents {self.extents} must be from 1 to 2^32": all(1 <= each <= 2**32 for each in self.extents),
            f"the strides {self.strides_bytes[1:]} must be multiples of 16 below 2^40": all(
                each % 16 == 0 and each < 2**40 for each in self.strides_bytes[1:]
            ),
            **self._box_rules(),
            f"a row of the box has {self.row_bytes} bytes, not a multiple of 16": self.row_bytes % 16 == 0,
            f"a row of the box has {self.row_bytes} bytes, more than the swizzle's {self.swizzle_bytes}": (
                not self.swizzle or self.row_bytes <= self.swizzle_bytes
            ),
            f"the element strides {self.steps} must be from 1 to 8": all(1 <= each <= 8 for each in self.steps),
            "only a float type can be filled with NaN": not self.fills_with_nan or self.data_type >= _FIRST_FLOAT_TYPE,
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(rule)

    def _box_rules(self) -> dict[str, bool]:
        if self.corners is None:
            return {f"the box {self.box} must have extents from 1 to 256": all(1 <= each <= 256 for each in self.box)}
        if len(self.extents) not in _CORNER_BITS:
            return {"an im2col map has from 3 to 5 dimensions": False}
        (channels, pixels), half = self.box[:2], self.offset_limit // 2
        return {
            f"it must load from 1 to 256 channels, not {channels}": 1 <= channels <= 256,
            f"it must load from 1 to 1024 pixels, not {pixels}": 1 <= pixels <= 1024,
            f"the corners {self.corners} must be from {-half} to {half - 1}": all(
                -half <= each < half for pair in self.corners for each in pair
            ),
            f"the corners {self.corners} leave the bounding box empty": all(self.bounding_box),
        }

    @property
    def offset_limit(self) -> int:
        return 2 ** _CORNER_BITS[len(self.extents)]

    @property
    def bounding_box(self) -> list[range]:
        """For each of `corners`, the places that an im2col load visits."""
        pairs = zip(self.corners or (), self.extents[1:], self.steps[1:], strict=False)
        return [range(lower, extent + upper, step) for (lower, upper), extent, step in pairs]

    @property
    def element_bytes(self) -> int:
        return _ELEMENT_BYTES[self.data_type]

    @property
    def swizzle_bytes(self) -> int:
        return _SWIZZLE_BYTES[self.swizzle]

    @property
    def row_bytes(self) -> int:
        return self.box[0] * self.element_bytes

    def encode(self) -> bytes:
        rank = len(self.extents)
        fields = (self.extents, self.strides_bytes, self.box, self.steps)
        padded = [value for field in fields for value in field + (0,) * (5 - rank)]
        corners = [each for pair in self.corners or () for each in pair]
        padded += [self.corners is not None, *corners, *[0] * (6 - len(corners))]
        return _FORMAT.pack(_MAGIC, rank, self.data_type, self.swizzle, self.fills_with_nan, self.base, *padded)

    @staticmethod
    def decode(data: bytes) -> "TensorMap":
        magic, rank, data_type, swizzle, fills_with_nan, base, *rest = _FORMAT.unpack(data)
        if magic != _MAGIC:
            raise ValueError("these bytes were not made by the driver")
        fields = (tuple(rest[start : start + rank]) for start in range(0, 20, 5))
        extents, strides_bytes, box, steps = fields
        corners = tuple(zip(rest[21::2], rest[22::2], strict=True))[: rank - 2] if rest[20] else None
        return TensorMap(data_type, swizzle, bool(fills_with_nan), base, extents, strides_bytes, box, steps, corners)
