"""Convert between the language's element types and MLIR's."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from mlir import ir

from texpr_mlir.base.dtypes import DType

# An extent or an index: a literal, or a value of type `index`.
Index: TypeAlias = int | ir.Value

DYNAMIC: int = ir.ShapedType.get_dynamic_size()

_FLOATS = {
    DType.F4E2M1: ir.Float4E2M1FNType,
    DType.F8E8M0: ir.Float8E8M0FNUType,
    DType.F8E4M3: ir.Float8E4M3FNType,
    DType.F8E5M2: ir.Float8E5M2Type,
    DType.F16: ir.F16Type,
    DType.BF16: ir.BF16Type,
    DType.F32: ir.F32Type,
    DType.F64: ir.F64Type,
}
_FLOAT_DTYPES = {type_class: dtype for dtype, type_class in _FLOATS.items()}


def scalar_type(dtype: DType) -> ir.Type:
    if dtype.is_float:
        return _FLOATS[dtype].get()
    if dtype.is_signed or dtype is DType.BOOL:
        return ir.IntegerType.get_signless(dtype.bits)
    return ir.IntegerType.get_unsigned(dtype.bits)


def index_type() -> ir.Type:
    return ir.IndexType.get()


def buffer_type(extents: Sequence[Index], element: ir.Type) -> ir.Type:
    return ir.MemRefType.get([extent if isinstance(extent, int) else DYNAMIC for extent in extents], element)


def dtype_of(type_: ir.Type) -> DType:
    """The element type of a scalar or a buffer. `index` counts as `i64`."""
    if isinstance(type_, ir.MemRefType):
        type_ = type_.element_type
    if isinstance(type_, ir.IndexType):
        return DType.I64
    if isinstance(type_, ir.IntegerType):
        return DType.BOOL if type_.width == 1 else DType(f"{'u' if type_.is_unsigned else 'i'}{type_.width}")
    return _FLOAT_DTYPES[type(type_)]


def is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType)


def is_index(value: ir.Value) -> bool:
    return isinstance(value.type, ir.IndexType)


def bytes_of(buffer: ir.Value) -> int:
    """Of one with literal extents."""
    return math.prod(buffer.type.shape) * dtype_of(buffer.type).size_bytes
