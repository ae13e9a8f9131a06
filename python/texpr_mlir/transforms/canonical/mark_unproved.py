"""Mark each subscript that is inside its dimension for a reason that the schedule no longer shows.

    texpr.view %a[%tile / %columns * 128 for 128]   =>   texpr.view %a[%tile / %columns * 128 for 128 unchecked]

The proof was made before the loops were rewritten. Unmarked, a schedule that is read back would gain a check here.
"""

from mlir.dialects import func

from texpr_mlir.analysis.bounds import Verdict, bounds_of
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import BindOp, Edge, ViewOp
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.transforms.edits.redirects import set_edges


def mark_unproved(function: func.FuncOp) -> None:
    for op in nested(function, (ViewOp, BindOp)):
        edges = [
            Edge.UNCHECKED
            if s.edge is Edge.INSIDE and bounds_of(op, s, n, is_vouched=True).verdict is not Verdict.PROVED
            else s.edge
            for s, n in zip(op.subscripts, extents_of(op.base), strict=False)
        ]
        set_edges(op, edges)
