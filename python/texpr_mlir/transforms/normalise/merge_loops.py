"""Merge a `par` whose whole body is an innermost `par` with it.

texpr.par (%i) in (%N) {
  texpr.par (%j) in (%M) { ... }   =>   texpr.par (%i, %j) in (%N, %M) { ... }
}
"""

from mlir.dialects import func

from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import ParOp
from texpr_mlir.dialect.scopes import has_parallel_work
from texpr_mlir.dialect.traverse import move, nested, statements
from texpr_mlir.transforms.rewriting import before, hoisted, index_names, take_body


def merge_loops(function: func.FuncOp) -> None:
    for outer in reversed(nested(function, ParOp)):
        body = statements(outer.body)
        if len(body) != 1 or not isinstance(inner := body[0], ParOp) or (outer.scope, inner.scope) != (None, None):
            continue
        if has_parallel_work(inner) or not all(is_invariant(extent, outer) for extent in inner.extents):
            continue
        rank = len(outer.extents)
        with before(outer):
            extents = [*outer.extents, *(hoisted(extent, outer) for extent in inner.extents)]
            merged = build.par(extents, [*index_names(outer), *index_names(inner)])
        take_body(outer, merged.body, merged.indices[:rank])
        move([inner], merged.body)
        take_body(inner, merged.body, merged.indices[rank:])
