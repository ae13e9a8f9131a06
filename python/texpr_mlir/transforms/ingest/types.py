"""Which of MLIR's types have a counterpart in the language."""

from mlir import ir

from texpr_mlir.dialect.types import dtype_of, index_type


def is_scalar(type_: ir.Type) -> bool:
    if isinstance(type_, ir.MemRefType) or (isinstance(type_, ir.IntegerType) and type_.is_signed):
        return False
    if isinstance(type_, ir.IntegerType) and type_.width == 1:
        return type_.is_signless
    try:
        dtype_of(type_)
    except (KeyError, ValueError):
        return False
    return True


def is_supported(type_: ir.Type) -> bool:
    if isinstance(type_, ir.RankedTensorType):
        return type_.encoding is None and is_scalar(type_.element_type)
    if isinstance(type_, ir.MemRefType):
        return is_scalar(type_.element_type) and type_ == ir.MemRefType.get(type_.shape, type_.element_type)
    return is_scalar(type_)


def in_memory(element: ir.Type) -> ir.Type:
    """Buffers hold an `index` as an `i64`."""
    return ir.IntegerType.get_signless(64) if element == index_type() else element
