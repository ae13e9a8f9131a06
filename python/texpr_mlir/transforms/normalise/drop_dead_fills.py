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
        let = defining_op(root)
        home = function.entry_block if let is None else let.operation.block
        # The search ends at a buffer's first live fill. The user wrote any later ones, and the work stays linear.
        if op.subscripts or op.combiner is not None or root in seen or block != home:
            continue
        fate = fate_of(root, block, after=op)
        if fate is Fate.OVERWRITTEN or (fate is Fate.KEPT and let is not None):
            op.erase()
        else:
            seen.add(root)
    erase_unused(function)
