"""The element types of the language. Imports neither MLIR nor NumPy."""

from enum import StrEnum
from functools import cached_property


class DType(StrEnum):
    """An element type, valued by its spelling in the language.

    >>> DType("bf16").size_bytes, DType.U8.is_signed, DType.BOOL.bits
    (2, False, 1)
    """

    BOOL = "bool"
    I4 = "i4"
    U4 = "u4"
    I8 = "i8"
    U8 = "u8"
    I16 = "i16"
    U16 = "u16"
    I32 = "i32"
    U32 = "u32"
    I64 = "i64"
    U64 = "u64"
    F4E2M1 = "f4e2m1"
    F8E8M0 = "f8e8m0"
    F8E4M3 = "f8e4m3"
    F8E5M2 = "f8e5m2"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"

    @cached_property
    def is_float(self) -> bool:
        return self.value[0] == "f" or self is DType.BF16

    @cached_property
    def is_signed(self) -> bool:
        """Whether this is a signed integer."""
        return self.value[0] == "i"

    @cached_property
    def bits(self) -> int:
        if self is DType.BOOL:
            return 1
        return int(self.value.lstrip("iubf").partition("e")[0])

    @cached_property
    def is_packed(self) -> bool:
        """Whether the caller's tensors have two elements to a byte. A temporary has one."""
        return self.bits == 4

    @cached_property
    def is_for_storage(self) -> bool:
        """Whether it only converts, and cannot accumulate."""
        return self.is_packed or self is DType.F8E8M0

    @cached_property
    def size_bytes(self) -> int:
        return max(1, self.bits // 8)

    def bytes_for(self, elements: int) -> int:
        """Of a tensor that the caller passes."""
        return elements * self.size_bytes // (1 + self.is_packed)

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type or `bool`."""
        return (-(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1) if self.is_signed else (0, 2**self.bits - 1)

    @cached_property
    def numpy_name(self) -> str:
        """The name that `numpy.dtype` takes once `ml_dtypes` is imported."""
        special = {"bool": "bool", "bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
        special |= {"f4e2m1": "float4_e2m1fn", "f8e8m0": "float8_e8m0fnu"}
        return special.get(self.value) or {"i": "int", "u": "uint", "f": "float"}[self.value[0]] + str(self.bits)
