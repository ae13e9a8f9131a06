"""Choose the layout of a tile in shared memory, from the statements that use it."""

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.contractions import as_contraction
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.ops import LetOp, Level, Scope
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout import standard
from texpr_mlir.layout.algebra import Layout
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.targets.rules.tma import TMA
from texpr_mlir.transforms.tiles.units import asked_via, tensor_unit_of


def shared_layout(let: LetOp) -> Layout:
    shape, size_bytes = let.result.type.shape, dtype_of(let.result.type).size_bytes
    accesses = [access for access in accesses_to(let.result) if isinstance(access.op, GenericOp)]
    readers, writers = [a for a in accesses if not a.writes], [a.op for a in accesses if a.writes]
    swizzled = standard.swizzled(shape, size_bytes) or standard.row_major(shape)
    # A register tile is written a few columns of many rows at a time, which only a swizzle spreads over the banks.
    from_registers = any(level_of(x) is Level.REG for op in writers for x in Structured.of(op).inputs)
    by_engine = any(asked_via(access.op) == TMA.name for access in accesses)
    if from_registers or any(tensor_unit_of(access.op) for access in readers) or by_engine:
        return swizzled
    if computed_from(let.result):  # It is read a few columns of many rows at a time.
        return swizzled
    for access in readers:
        statement = Structured.of(access.op)
        product = as_contraction(statement) if len(shape) == 2 and let.result in statement.operands else None
        # A thread loads its neighbouring rows or columns of one depth together.
        if product is not None:
            is_deep = statement.maps[statement.operands.index(let.result)][1] == product.depth
            return standard.column_major(shape, size_bytes) if is_deep else standard.row_major(shape)
    if len(shape) == 2 and (blocks := _blocks_of_threads(let)):
        block, vector = max(blocks), VECTOR_BYTES // size_bytes
        is_wide = block > vector and block % vector == 0 and shape[1] % block == 0
        return standard.interleaved(shape, block, vector) if is_wide else standard.row_major(shape)
    return swizzled if let.ring else standard.row_major(shape)


def computed_from(tile: ir.Value) -> list[ir.Value]:
    """The register tiles that maps make of a matrix, for the tensor cores to multiply."""
    maps = [Structured.of(a.op) for a in accesses_to(tile) if isinstance(a.op, GenericOp) and not a.writes]
    made = [own.output for own in maps if not own.reduced and level_of(own.output) is Level.REG]

    def is_operand(own: ir.Value) -> bool:
        return any(tensor_unit_of(a.op) and own in Structured.of(a.op).inputs for a in accesses_to(own))

    return list(filter(is_operand, made)) if tile.type.rank == 2 else []


def _blocks_of_threads(let: LetOp) -> list[int]:
    """For each read in a loop over the threads, how far apart along a row neighbouring iterations are."""
    reads = [a for a in accesses_to(let.result) if not a.writes and not isinstance(a.op, GenericOp)]
    loops = [(a, par) for a in reads for par in pars_around(a.op) if par.scope is Scope.THREAD and par.indices]
    return [access.root_indices[-1].coefficient(par.indices[-1]) or 0 for access, par in loops]
