"""Turn a `seq` whose iterations are independent into a `par`, where threads are free to take it.

texpr.seq %i in 1 to %N {              texpr.par (%n) in (%N - 1) {
  texpr.bind %y[%i] = %v         =>      texpr.bind %y[%n + 1] = %v
}                                      }
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.dependences import collisions
from texpr_mlir.analysis.invariance import is_function_of_sizes, is_invariant
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import LetOp, ParOp, SeqOp, labels_of
from texpr_mlir.dialect.scopes import has_parallel_work, is_block_level, pars_around
from texpr_mlir.dialect.traverse import nested, parent_of, statements
from texpr_mlir.transforms.edits.rewriting import before, take_body

_LEAST_ROWS = 8


def parallelise(function: func.FuncOp) -> None:
    for loop in nested(function, SeqOp):
        if loop.until is None and _gains_threads(loop) and next(collisions(loop), None) is None:
            lower, upper, step = loop.bounds
            with before(loop):
                par = build.par([indices.cdiv(indices.sub(upper, lower), step)], labels_of(loop))
                with build.inside(par.body):
                    index = indices.add(indices.mul(par.indices[0], step), lower)
            take_body(loop, par.body, [index])


def _gains_threads(loop: SeqOp) -> bool:
    pars, body = pars_around(loop), statements(loop.body)
    if any(par.scope is not None for par in (*pars, *nested(loop, ParOp))):
        return False
    if loop.unroll or has_effects_by_hand(loop):
        return False
    # Around other parallel work, a `par` would take the grid from it, unless the two can merge.
    if has_parallel_work(loop) and not pars and _takes_rows(loop):
        return True
    if has_parallel_work(loop) and not (len(body) == 1 and isinstance(body[0], ParOp) and _merges(body[0], loop)):
        return False
    parent = parent_of(loop)
    if isinstance(parent, ParOp) and len(statements(parent.body)) == 1:
        return all(is_invariant(bound, parent) for bound in loop.bounds)
    return not pars or is_block_level(loop)


def _takes_rows(loop: SeqOp) -> bool:
    """Whether it has many iterations of several steps, each along one dimension. A block then takes them all."""
    steps, (lower, upper, stride) = nested(loop, (ParOp, SeqOp))[1:], loop.bounds
    is_literal = all(isinstance(bound, int) for bound in loop.bounds)
    if len(steps) < 2 or (is_literal and len(range(lower, upper, stride)) < _LEAST_ROWS):
        return False

    def rank(op: ir.OpView) -> int:
        return 0 if op == loop else rank(parent_of(op)) + (len(op.extents) if isinstance(op, ParOp) else op in steps)

    are_fixed = all(map(is_function_of_sizes, (x for op in (*steps, *nested(loop, LetOp)) for x in op.operands)))
    return are_fixed and all(rank(op) <= 1 for op in steps)


def _merges(inner: ParOp, loop: SeqOp) -> bool:
    return not has_parallel_work(inner) and all(is_invariant(extent, loop) for extent in inner.extents)
