"""Drop the notes that the passes over products leave for each other. What they decided is in the loops and buffers.

texpr.par grid (%b) in (%n) { ... } {texpr.plan = "..."}   =>   texpr.par grid (%b) in (%n) { ... }
"""

from mlir.dialects import func

from texpr_mlir.dialect.ops import ParOp, ViewOp
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.transforms.products.padding import PADDED_ATTRIBUTE
from texpr_mlir.transforms.tiles.feeds import clear_plan


def forget_plans(function: func.FuncOp) -> None:
    for op in nested(function, (ParOp, ViewOp)):
        clear_plan(op)
        if PADDED_ATTRIBUTE in op.attributes:
            del op.attributes[PADDED_ATTRIBUTE]
