"""Drop the marks of tile kernels. What they asked for is now in the loops and buffers.

texpr.par grid (%b) in (%n) threads 384 { ... } {texpr.warps = 8}   =>   texpr.par grid (%b) in (%n) threads 384 { ... }
"""

from mlir.dialects import func

from texpr_mlir.dialect.attributes import PREFIX, TILE_MARKS
from texpr_mlir.dialect.ops import ParOp, SeqOp
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.transforms.tiles.marks import tile_kernels


def forget_marks(function: func.FuncOp) -> None:
    for op in (op for grid in tile_kernels(function) for op in nested(grid, (ParOp, SeqOp))):
        for name in (PREFIX + mark for mark in (*TILE_MARKS, "engine", "roles")):
            if name in op.attributes:
                del op.attributes[name]
