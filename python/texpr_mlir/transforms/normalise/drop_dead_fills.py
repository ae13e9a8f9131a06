"""Drop a fill whose values are never read, such as the zeros in a result that a later loop overwrites.

texpr.bind %y[] = %zero
texpr.par (%i) in (%N) { texpr.bind %y[%i] = %v }   =>   texpr.par (%i) in (%N) { texpr.bind %y[%i] = %v }
"""

from mlir.dialects import func

from texpr_mlir.analysis.liveness import Fate, fate_of
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.ops import BindOp, defining_op
from texpr_mlir.dialect.traverse import erase_unused, nested


def drop_dead_fills(function: func.FuncOp) -> None:
    seen = set()
    for op in nested(function, BindOp):
        block, root = op.operation.block, root_of(op.base)
        # Only a buffer's first fill is tried: that is the one the user did not write, and the work stays linear.
        if op.subscripts or op.combiner is not None or root in seen:
            continue
        fate, let = fate_of(root, block, after=op), defining_op(root)
        if fate is Fate.OVERWRITTEN or (fate is Fate.KEPT and let is not None and let.operation.block == block):
            op.erase()
        elif fate is Fate.READ:
            seen.add(root)
    erase_unused(function)
