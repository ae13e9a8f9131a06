"""A ragged `par` while it is scheduled: a nest of marked `seq` loops in host code, whose body reads its own extents."""

from collections.abc import Iterable

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.expressions import leaves, poly_of
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of, windows_over
from texpr_mlir.dialect.ops import Edge, SeqOp, Subscript, ViewOp
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.traverse import ancestors
from texpr_mlir.dialect.types import Index

Slice = tuple[ViewOp, Subscript, Index]


def ragged_loops(op: ir.OpView) -> list[SeqOp]:
    """Those around an op, outermost first."""
    return [outer for outer in ancestors(op) if isinstance(outer, SeqOp) and choice_of(outer, "ragged")][::-1]


def slices_in(loop: SeqOp) -> list[Slice]:
    """Each range that an iteration takes of an axis, with its window and the extent of the axis. None is padded."""
    views = [op for block in host_blocks(loop) for op in block if isinstance(op, ViewOp)]
    return [
        (view, subscript, limit)
        for view in views
        for subscript, limit in zip(view.subscripts, extents_of(view.base), strict=True)
        if subscript.extent is not None
        and subscript.edge is not Edge.PAD
        and not (is_invariant(subscript.start, loop) and is_invariant(subscript.extent, loop))
    ]


def exclusive_slice(op: ir.OpView, length: Index) -> tuple[Subscript, Index, list[SeqOp]] | None:
    """A slice of that length which an op of a ragged loop writes, and the extent of its axis.

    No other iteration has a part of that range, unless it differs in the loops that are given too.
    """
    loops, counted = ragged_loops(op), set(leaves(poly_of(length)))
    written = {view for access in accesses_in(op) if access.writes for view in windows_over(access.buffer)}
    for view, subscript, limit in slices_in(loops[0]):
        starts = [s.start for s in view.subscripts if not is_invariant(s.start, loops[0])]
        others = [start for start in starts if start not in [loop.index for loop in loops]]
        is_along = set(leaves(poly_of(subscript.extent or 0))) == counted
        if view in written and is_along and others == [subscript.start]:
            return subscript, limit, [loop for loop in loops if loop.index in starts]
    return None


def limits_of(slices: Iterable[Slice]) -> dict[Poly, Index]:
    """The most that each length can be, which is the extent of its axis."""
    return {poly_of(subscript.extent or 0): limit for _, subscript, limit in slices}
