"""Make one view of a window onto a window, where the inner one stays inside the outer.

    %w = texpr.view %c[%i for 128 pad]
    %v = texpr.view %w[%r for 64]         =>   %v = texpr.view %c[%i + %r for 64 pad]

Tiling stacks views up. This leaves a schedule that reads as one would write it.
"""

from mlir.dialects import func

from texpr_mlir.analysis.placement import can_fault
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import ViewOp, defining_op
from texpr_mlir.dialect.spelling import subscripts_of
from texpr_mlir.dialect.traverse import erase_unused, nested, replace
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.edits.windows import composed, passes_down


def fold_windows(function: func.FuncOp) -> None:
    for view in nested(function, ViewOp):
        under = defining_op(view.base)
        if view.is_window and isinstance(under, ViewOp) and view.pad is None and _folds(view, under):
            with before(view):
                replace(view, build.window(under.base, composed(subscripts_of(view), under), under.pad))
    erase_unused(function)


def _folds(view: ViewOp, under: ViewOp) -> bool:
    return not can_fault(view, under) and passes_down(view.subscripts, under)
