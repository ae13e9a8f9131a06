"""Tensor maps: what `cuTensorMapEncodeTiled` accepts, and how its 128 bytes hold it here."""

import struct
from dataclasses import dataclass

MAP_BYTES = 128
MAP_ALIGNMENT_BYTES = 64
_MAGIC = b"TMAP"
_FORMAT = struct.Struct("<4s4BQ5Q5Q5H5B17x")
_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)  # For each CUtensorMapDataType that Hopper has.
_FIRST_FLOAT_TYPE = 6
_SWIZZLE_BYTES = (0, 32, 64, 128)


@dataclass(frozen=True)
class TensorMap:
    """Dimensions go innermost first, and `strides_bytes[0]` is unused. Raises ValueError for what cuda.h forbids."""

    data_type: int
    swizzle: int
    fills_with_nan: bool
    base: int
    extents: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    steps: tuple[int, ...]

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
            f"the box {self.box} must have extents from 1 to 256": all(1 <= each <= 256 for each in self.box),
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
        return _FORMAT.pack(_MAGIC, rank, self.data_type, self.swizzle, self.fills_with_nan, self.base, *padded)

    @staticmethod
    def decode(data: bytes) -> "TensorMap":
        magic, rank, data_type, swizzle, fills_with_nan, base, *rest = _FORMAT.unpack(data)
        if magic != _MAGIC:
            raise ValueError("these bytes were not made by `cuTensorMapEncodeTiled`")
        fields = (tuple(rest[start : start + rank]) for start in range(0, 20, 5))
        return TensorMap(data_type, swizzle, bool(fills_with_nan), base, *fields)
