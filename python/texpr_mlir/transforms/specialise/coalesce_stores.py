"""Send accumulators to global memory through a shared tile, where the copy engine cannot take them.

                                   %stage = texpr.let shared : memref<128x256xbf16>
    c[...](i, j) = f(t(i, j))  =>  stage(i, j) = f(t(i, j))
                                   c[...](i, j) = stage(i, j)

The tensor cores leave a warp with short pieces of eight rows. From the tile it stores one long piece, in a short loop.
"""

from mlir.dialects import func

from texpr_mlir.dialect import build
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import LetOp, Level
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import GenericOp, build_copy
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import bytes_of
from texpr_mlir.targets.nvvm.shared_memory import SWIZZLE_ALIGNMENT_BYTES, total_bytes
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.tiles.feeds import results_of, suits_tensor_cores
from texpr_mlir.transforms.tiles.marks import tile_kernels
from texpr_mlir.transforms.tiles.tile_layouts import shared_layout


def coalesce_stores(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        shared = [let for let in nested(grid, LetOp) if let.level is Level.SHARED]
        if any(let.ring for let in shared) or not any(map(suits_tensor_cores, nested(grid, GenericOp))):
            continue
        # One stage is dead before the next is written, so each only has to fit beside the other tiles.
        used_bytes = sum(total_bytes(let, shared_layout(let)) + SWIZZLE_ALIGNMENT_BYTES for let in shared)
        for result in (result for result in results_of(grid) if not result.reads_output):
            type_ = result.output.type
            if used_bytes + bytes_of(result.output) + SWIZZLE_ALIGNMENT_BYTES <= target_of(grid).shared_bytes:
                with before(result.op):
                    stage = build.let(
                        type_.shape, type_.element_type, f"{buffer_name(result.output)}_stage", Level.SHARED
                    )
                    build_copy(stage, result.output).op.move_after(result.op)
                result.op.operands[len(result.inputs)] = stage
