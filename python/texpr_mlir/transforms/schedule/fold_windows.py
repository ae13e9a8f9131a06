"""Make one view of a window onto a window, where the inner one stays inside the outer.

    %w = texpr.view %c[%i for 128 pad]
    %v = texpr.view %w[%r for 64]         =>   %v = texpr.view %c[%i + %r for 64 pad]

Tiling stacks views up. This leaves a schedule that reads as one would write it.
"""

from mlir.dialects import func

from texpr_mlir.analysis.expressions import same
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Edge, Subscript, ViewOp, defining_op
from texpr_mlir.dialect.spelling import subscripts_of
from texpr_mlir.dialect.traverse import erase_unused, nested, replace
from texpr_mlir.transforms.edits.rewriting import before


def fold_windows(function: func.FuncOp) -> None:
    for view in nested(function, ViewOp):
        under = defining_op(view.base)
        if view.is_window and isinstance(under, ViewOp) and view.pad is None and _folds(view, under):
            with before(view):
                within = iter(subscripts_of(view))
                subscripts = [s if s.extent is None else _composed(next(within), s) for s in subscripts_of(under)]
                folded = build.window(under.base, subscripts, under.pad)
                replace(view, folded)
    erase_unused(function)


def _folds(view: ViewOp, under: ViewOp) -> bool:
    """An edge of the outer view can move down only along an axis that the window under it takes whole."""
    if any(subscript.edge is Edge.CHECK for subscript in (*view.subscripts, *under.subscripts)):
        return False
    kept = [(s, n) for s, n in zip(under.subscripts, extents_of(under.base), strict=True) if s.extent is not None]
    return all(
        outer.edge is Edge.INSIDE or (under.pad is None and same(inner.start, 0) and same(inner.extent, limit))
        for outer, (inner, limit) in zip(view.subscripts, kept, strict=True)
    )


def _composed(outer: Subscript, inner: Subscript) -> Subscript:
    return Subscript(indices.add(inner.start, outer.start), outer.extent, max(outer.edge, inner.edge))
