"""Make an access through a window into one of the buffer under it."""

from collections.abc import Sequence

from texpr_mlir.analysis.expressions import same
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Edge, Subscript, ViewOp
from texpr_mlir.dialect.spelling import subscripts_of


def passes_down(subscripts: Sequence[Subscript], under: ViewOp) -> bool:
    """An edge can move down only along an axis that the window takes whole."""
    kept = [(s, n) for s, n in zip(under.subscripts, extents_of(under.base), strict=True) if s.extent is not None]
    return all(
        outer.edge is Edge.INSIDE or (under.pad is None and same(inner.start, 0) and same(inner.extent, limit))
        for outer, (inner, limit) in zip(subscripts, kept, strict=True)
    )


def composed(subscripts: Sequence[Subscript], under: ViewOp) -> list[Subscript]:
    def of(outer: Subscript, inner: Subscript) -> Subscript:
        return Subscript(indices.add(inner.start, outer.start), outer.extent, max(outer.edge, inner.edge))

    within = iter(subscripts)
    return [s if s.extent is None else of(next(within), s) for s in subscripts_of(under)]
