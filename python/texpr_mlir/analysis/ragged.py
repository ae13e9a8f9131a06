"""A ragged `par` while it is scheduled: a nest of marked `seq` loops in host code, whose body reads its own extents."""

from collections.abc import Iterable

from mlir import ir

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of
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


def limits_of(slices: Iterable[Slice]) -> dict[Poly, Index]:
    """The most that each length can be, which is the extent of its axis."""
    return {poly_of(subscript.extent or 0): limit for _, subscript, limit in slices}
