"""Merge a `par` whose whole body is another `par` with it, unless that one was tiled for the threads of a block.

texpr.par (%i) in (%N) {
  texpr.par (%j) in (%M) { ... }   =>   texpr.par (%i, %j) in (%N, %M) { ... }
}
"""

from mlir.dialects import func

from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import LetOp, Level, ParOp
from texpr_mlir.dialect.scopes import has_parallel_work, iterations_of
from texpr_mlir.dialect.traverse import move, nested, statements
from texpr_mlir.transforms.edits.rewriting import before, hoisted, index_names, take_body

_THREADS = range(32, 1025)  # Of a block.
_THREAD_TILE = range(257)  # The elements that one thread might be given.


def _is_thread_loop(par: ParOp) -> bool:
    if not has_parallel_work(par) or any(let.level is Level.SHARED for let in nested(par, LetOp)):
        return False
    return (iterations_of(par) or 0) in _THREADS and all(
        iterations_of(p) in _THREAD_TILE for p in nested(par, ParOp)[1:]
    )


def merge_loops(function: func.FuncOp) -> None:
    for outer in reversed(nested(function, ParOp)):
        body = statements(outer.body)
        if len(body) != 1 or not isinstance(inner := body[0], ParOp) or (outer.scope, inner.scope) != (None, None):
            continue
        if _is_thread_loop(inner) or not all(is_invariant(extent, outer) for extent in inner.extents):
            continue
        rank = len(outer.extents)
        with before(outer):
            extents = [*outer.extents, *(hoisted(extent, outer) for extent in inner.extents)]
            merged = build.par(extents, [*index_names(outer), *index_names(inner)])
        take_body(outer, merged.body, merged.indices[:rank])
        move([inner], merged.body)
        take_body(inner, merged.body, merged.indices[rank:])
