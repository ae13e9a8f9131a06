"""Leave out the count of a tile kernel's warps where it would be inferred, so that it follows a change of the tiles.

texpr.par grid ... threads 256 {...} {texpr.warps = 8}   =>   texpr.par grid ... threads 256 {...} {texpr.warps = 0}
"""

from mlir.dialects import func

from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.ops import ParOp
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.transforms.schedule.bind_scopes import threads_for
from texpr_mlir.transforms.tiles.marks import tile_kernels


def omit_warps(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        if len(nested(grid, ParOp)) == 1 and threads_for(grid) == grid.threads:
            set_choice(grid, "warps", 0)
