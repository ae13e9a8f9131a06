"""Choose the layout of a tile in shared memory, from the statements that use it."""

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.products import as_product
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.ops import LetOp, Level
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout import standard
from texpr_mlir.layout.algebra import Layout
from texpr_mlir.transforms.products import suits_tensor_cores


def shared_layout(let: LetOp) -> Layout:
    shape, size_bytes = let.result.type.shape, dtype_of(let.result.type).size_bytes
    accesses = [access for access in accesses_to(let.result) if isinstance(access.op, GenericOp)]
    readers, writers = [a for a in accesses if not a.writes], [a.op for a in accesses if a.writes]
    # A register tile is written a few columns of many rows at a time, which only a swizzle spreads over the banks.
    from_registers = any(level_of(x) is Level.REG for op in writers for x in Structured.of(op).inputs)
    if let.ring or from_registers or any(suits_tensor_cores(access.op) for access in readers):
        return standard.swizzled(shape, size_bytes) or standard.row_major(shape)
    for access in readers:
        statement = Structured.of(access.op)
        product = as_product(statement) if len(shape) == 2 and let.result in statement.operands else None
        # A thread loads its neighbouring rows or columns of one depth together.
        if product is not None and statement.maps[statement.operands.index(let.result)][1] == product.depth:
            return standard.column_major(shape, size_bytes)
    return standard.row_major(shape)
