"""Turn a `seq` whose iterations are independent into a `par`, where threads are free to take it.

texpr.seq %i in 1 to %N {              texpr.par (%n) in (%N - 1) {
  texpr.bind %y[%i] = %v         =>      texpr.bind %y[%n + 1] = %v
}                                      }
"""

from functools import reduce

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.dependences import collisions
from texpr_mlir.analysis.invariance import is_function_of_sizes, is_invariant
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import Kind, LetOp, ParOp, SeqOp
from texpr_mlir.dialect.scopes import has_parallel_work, host_blocks, is_block_level, pars_around
from texpr_mlir.dialect.traverse import erase_unused, nested, parent_of, statements
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.branches import compare
from texpr_mlir.transforms.edits.nesting import make_parallel
from texpr_mlir.transforms.edits.rewriting import before, hoisted, variant_of

_LAUNCH_ELEMENTS = 4096  # What one block gets through in the time of a launch.


def parallelise(function: func.FuncOp) -> None:
    for loop in nested(function, SeqOp):
        if loop.until is None and _gains_threads(loop) and next(collisions(loop), None) is None:
            make_parallel(loop, loop)
    for loop in [op for block in host_blocks(function) for op in block if isinstance(op, SeqOp) and _takes_rows(op)]:
        with before(loop):
            lengths = [hoisted(n, loop) for op in nested(loop, (ParOp, SeqOp))[1:] for n in _lengths(op)]
            lower, upper, step = loop.bounds
            rows = indices.cdiv(indices.sub(upper, lower), step)
            pays = compare(Kind.LE, reduce(indices.maximum, lengths), indices.mul(rows, _LAUNCH_ELEMENTS))
        if pays is not False:
            variant = variant_of(loop, [] if pays is True else [pays])
            make_parallel(variant, variant)
    erase_unused(function)


def _lengths(loop: ParOp | SeqOp) -> list[Index]:
    return loop.extents if isinstance(loop, ParOp) else loop.bounds[1:2]


def _gains_threads(loop: SeqOp) -> bool:
    pars, body = pars_around(loop), statements(loop.body)
    if any(par.scope is not None for par in (*pars, *nested(loop, ParOp))):
        return False
    if loop.unroll or has_effects_by_hand(loop):
        return False
    # Around other parallel work, a `par` would take the grid from it, unless the two can merge.
    if has_parallel_work(loop) and not (len(body) == 1 and isinstance(body[0], ParOp) and _merges(body[0], loop)):
        return False
    parent = parent_of(loop)
    if isinstance(parent, ParOp) and len(statements(parent.body)) == 1:
        return all(is_invariant(bound, parent) for bound in loop.bounds)
    return not pars or is_block_level(loop)


def _takes_rows(loop: SeqOp) -> bool:
    """Whether its iterations are independent, and have several steps along one dimension, which a block can take."""
    steps = nested(loop, (ParOp, SeqOp))[1:]
    if len(steps) < 2 or loop.until is not None or loop.unroll or has_effects_by_hand(loop):
        return False
    if not has_parallel_work(loop) or any(par.scope is not None for par in nested(loop, ParOp)):
        return False

    def rank(op: ir.OpView) -> int:
        return 0 if op == loop else rank(parent_of(op)) + (len(op.extents) if isinstance(op, ParOp) else op in steps)

    are_fixed = all(map(is_function_of_sizes, (x for op in (loop, *steps, *nested(loop, LetOp)) for x in op.operands)))
    return are_fixed and all(rank(op) <= 1 for op in steps) and next(collisions(loop), None) is None


def _merges(inner: ParOp, loop: SeqOp) -> bool:
    return not has_parallel_work(inner) and all(is_invariant(extent, loop) for extent in inner.extents)
