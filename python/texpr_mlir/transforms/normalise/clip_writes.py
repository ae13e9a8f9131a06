"""Turn a test that only bounds the indices of a write into the end of a window, so that the loop is a tile statement.

    texpr.par (%m) in (128) { scf.if %lo + %m < %hi { y[%lo + %m] = t[%m] } }

becomes

    %w = texpr.view %y[%lo for max(%hi - %lo, 0)]
    texpr.par (%m) in (128) { w[%m pad] = t[%m pad] }
"""

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.expressions import build_poly, leaves, poly_of
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.placement import may_read_anywhere
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import BindOp, Edge, ElemwiseOp, Kind, ParOp, Subscript, ViewOp, defining_op
from texpr_mlir.dialect.scopes import is_block_level
from texpr_mlir.dialect.traverse import blocks_of, is_defined_in, nested, statements
from texpr_mlir.dialect.types import Index, dtype_of
from texpr_mlir.transforms.edits.nesting import dissolve
from texpr_mlir.transforms.edits.redirects import redirect, set_edges
from texpr_mlir.transforms.edits.rewriting import before, hoisted


def clip_writes(function: func.FuncOp) -> None:
    for par in nested(function, ParOp):
        branch, *others = statements(par.body) or [None]
        if par.scope is not None or not is_block_level(par) or others or not isinstance(branch, scf.IfOp):
            continue
        *reads, write = [op for block in blocks_of(branch) for op in statements(block)] or [None]
        is_plain = isinstance(write, BindOp) and not write.atomic and write.operation.block == branch.then_block
        if is_plain and all(isinstance(read, ViewOp) and may_read_anywhere(read) for read in reads):
            with before(par):
                _clip(par, branch, reads, write)


def _ends(par: ParOp, condition: ir.Value) -> list[tuple[ir.Value, Poly]] | None:
    """For each part of the condition: an index of the loop, and the first value at which the part fails."""
    found = []
    for test in map(defining_op, indices.terms_of(condition)):
        if (
            not isinstance(test, ElemwiseOp)
            or test.kind not in (Kind.LT, Kind.LE, Kind.GT, Kind.GE)
            or dtype_of(test.operands[0].type) is not DType.I64
        ):
            return None
        less, more = map(poly_of, list(test.operands)[:: 1 if test.kind in (Kind.LT, Kind.LE) else -1])
        spare = more - less + (test.kind in (Kind.LE, Kind.GE))
        index = next((index for index in par.indices if spare.coefficient(index) == -1), None)
        if index is None or not all(is_invariant(leaf, par) for leaf in leaves(spare + Poly.atom(index))):
            return None
        found.append((index, spare + Poly.atom(index)))
    return found


def _clip(par: ParOp, branch: scf.IfOp, reads: list[ViewOp], write: BindOp) -> None:
    ends, starts = _ends(par, branch.condition), [poly_of(subscript.start) for subscript in write.subscripts]
    along = [next((index for index in par.indices if start.coefficient(index) == 1), None) for start in starts]
    firsts = [start if index is None else start - Poly.atom(index) for start, index in zip(starts, along, strict=True)]
    is_box = not is_defined_in(write.base, par) and all(
        is_invariant(leaf, par) for first in firsts for leaf in leaves(first)
    )
    if ends is None or not is_box or [index for index in along if index is not None] != list(par.indices):
        return

    def built(poly: Poly) -> Index:
        return build_poly(poly, lambda leaf: hoisted(leaf, par))

    cuts = []
    for subscript, first, index in zip(write.subscripts, firsts, along, strict=True):
        extent = None if index is None else par.extents[par.indices.index(index)]
        for end in (end for own, end in ends if index is not None and own == index):
            extent = indices.maximum(indices.minimum(built(end), extent or 0), 0)
        cuts.append(Subscript(built(first), extent, Edge.PAD if subscript.edge is Edge.INSIDE else subscript.edge))
    with write.origin:
        window = build.window(write.base, cuts)
    for read in reads:
        set_edges(read, [Edge.PAD] * len(read.subscripts))
    with before(write):
        redirect(write, window, [Subscript(index, edge=Edge.PAD) for index in par.indices])
    dissolve(branch)
