"""Group the statements of each `texpr.kernel` anew, since a user may have changed them.

texpr.kernel { t(i) = x(i);  y(i) = t(i + 1) }   =>   texpr.kernel { t(i) = x(i) };  texpr.kernel { y(i) = t(i + 1) }
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect.ops import KernelOp
from texpr_mlir.dialect.traverse import move, nested
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.group.fuse import grouped


def regroup_kernels(function: func.FuncOp) -> None:
    for kernel in nested(function, KernelOp):
        with before(kernel), grouped():
            move(kernel.body, ir.InsertionPoint.current.block)
        kernel.erase()
