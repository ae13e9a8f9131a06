"""Give a reduction whose range differs from element to element the whole of an axis, and a mask.

        texpr.seq %j in 0 to %i + 1 { m max= s[%i, %j] }
    =>  texpr.seq %j in 0 to %S { m max= %j < %i + 1 ? s[%i, %j] : -inf }

It is then a statement like any other, and the tiler narrows its loop again, tile by tile. This is only for a loop that
reads a temporary which was computed for the whole range anyway, or that multiplies two matrices.
"""

import itertools
from dataclasses import replace

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.dependences import takes_own_slices
from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.invariance import is_invariant, values_behind
from texpr_mlir.analysis.reductions import only_update
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, let_of, root_of
from texpr_mlir.dialect.ops import BindOp, Edge, Kind, ParOp, SeqOp, ViewOp
from texpr_mlir.dialect.scopes import is_flat, outermost_pars
from texpr_mlir.dialect.traverse import is_defined_in
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.redirects import pad_unproved
from texpr_mlir.transforms.edits.reduced_terms import build_term_if
from texpr_mlir.transforms.edits.rewriting import before, hoisted, index_names


def mask_ranges(function: func.FuncOp) -> None:
    for par in filter(is_flat, outermost_pars(function)):
        for loop in [op for op in par.body if isinstance(op, SeqOp)]:
            if not indices.is_literal(loop.bounds[2], 1) or all(is_invariant(bound, par) for bound in loop.bounds):
                continue
            if (update := only_update([loop])) is None or (extent := _extent(loop, par)) is None:
                continue
            if takes_own_slices(par, root_of(update.base)):  # An iteration with an empty range will update it too.
                _mask(loop, update, extent)


def _extent(loop: SeqOp, par: ParOp) -> Index | None:
    """That of an axis which the index is known to stay within."""
    reads = [op for op in loop.body if isinstance(op, ViewOp) and not op.is_window and not is_defined_in(op.base, par)]
    owns = [{s.start for s in read.subscripts}.intersection(par.indices) for read in reads]
    deciding = values_behind(loop.operands).intersection(par.indices)
    multiplies = any(a - b and b - a for a, b in itertools.combinations(owns, 2))
    multiplies &= all(is_invariant(bound, par, par.indices) for bound in loop.bounds)
    for read, own in zip(reads, owns, strict=True):
        is_dense = set().union(*owns) >= deciding if multiplies else own >= deciding and let_of(read.base) is not None
        for subscript, extent in zip(read.subscripts, extents_of(read.base), strict=True):
            if is_dense and len(own) > 0 and subscript.start == loop.index and subscript.edge is Edge.INSIDE:
                return extent
    return None


def _mask(loop: SeqOp, update: BindOp, extent: Index) -> None:
    lower, upper, _ = loop.bounds
    with before(loop), ir.InsertionPoint((whole := build.seq(0, extent, name=index_names(loop)[0])).body):
        tests = [build.elemwise(Kind.GE, whole.index, lower)] * (not indices.is_literal(lower, 0))
        tests += [build.elemwise(Kind.LT, whole.index, upper)] * (not same(upper, extent))
        term = build_term_if(indices.all_of(tests), update, {loop.index: whole.index})
        element = [replace(s, start=hoisted(s.start, loop)) for s in update.subscripts]
        with update.origin:
            pad_unproved(build.bind(update.base, element, term, update.combiner))
    loop.erase()
