"""Load the vectors that an epilogue reads before the product starts, so that nothing waits for them afterwards.

                                                %held = texpr.let reg;  held(j) = bias[...](j)
    texpr.seq %k { t += ... }                   texpr.seq %k { t += ... }
    c[...](i, j) = t(i, j) + bias[...](j)  =>   %near = texpr.let shared;  near(j) = held(j)
                                                c[...](i, j) = t(i, j) + near(j)

A thread has few rows of a tile and many columns. So a vector along the rows stays in registers, and one along the
columns is spread over the threads meanwhile, and goes through shared memory.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import is_written_in
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import Level, ParOp, SeqOp
from texpr_mlir.dialect.structured import GenericOp, Structured, build_copy
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import bytes_of
from texpr_mlir.transforms.edits.rewriting import before, hoist
from texpr_mlir.transforms.tiles.feeds import suits_tensor_cores
from texpr_mlir.transforms.tiles.marks import count_of, tile_kernels

_SHARED_BYTES = 1024  # For each warpgroup. That much is left beside the largest rings.
_MAX_VECTORS = 4


def prefetch_vectors(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        loops = [
            op for op in grid.body if isinstance(op, SeqOp) and any(map(suits_tensor_cores, nested(op, GenericOp)))
        ]
        if loops and count_of(grid, "pipeline") != 1:
            _prefetch(grid, loops[-1])


def _prefetch(grid: ParOp, loop: SeqOp) -> None:
    copies: dict[tuple[ir.Value, int], ir.Value] = {}
    free_bytes = _SHARED_BYTES
    for statement in [
        Structured.of(op) for op in grid.body if isinstance(op, GenericOp) and loop.is_before_in_block(op)
    ]:
        for position, (vector, map_) in enumerate(zip(statement.inputs, statement.maps, strict=False)):
            if statement.rank != 2 or len(map_) != 1 or level_of(vector) is not Level.GLOBAL:
                continue
            key, is_column = (vector, map_[0]), map_[0] == _column_of(statement)
            size_bytes = bytes_of(vector) * is_column
            fits = size_bytes <= free_bytes and len(copies) < _MAX_VECTORS
            if key not in copies and fits and not is_written_in(grid, vector) and hoist([vector], loop):
                copies[key] = _copied(vector, Level.REG, "held", loop)
                copies[key] = _copied(copies[key], Level.SHARED, "near", statement.op) if is_column else copies[key]
                free_bytes -= size_bytes
            statement.op.operands[position] = copies.get(key, vector)


def _column_of(statement: Structured) -> int | None:
    tiles = zip(statement.operands, statement.maps, strict=True)
    return next((map_[1] for tile, map_ in tiles if len(map_) == 2 and level_of(tile) is Level.REG), None)


def _copied(vector: ir.Value, level: Level, suffix: str, op: ir.OpView) -> ir.Value:
    with before(op):
        copy = build.let(vector.type.shape, vector.type.element_type, f"{buffer_name(vector)}_{suffix}", level)
        build_copy(vector, copy)
    return copy
