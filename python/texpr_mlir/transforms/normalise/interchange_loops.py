"""Move a loop whose iterations never meet out of the loops around it, as a `par`.

    texpr.seq %k in 0 to %K {                      texpr.par (%j) in (%M) {
      texpr.seq %j in 0 to %M { c[j] += v }   =>     texpr.seq %k in 0 to %K { c[j] += v }
    }                                              }

A product then looks the same in every order of its loops, and a recurrence over whole rows takes one launch.
"""

from itertools import pairwise

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.dependences import collisions
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.dialect.ops import ParOp, SeqOp
from texpr_mlir.dialect.traverse import blocks_of, nested, statements
from texpr_mlir.transforms.edits.nesting import make_parallel

Loop = ParOp | SeqOp
_MAX_DEPTH = 8  # Each loop of a nest takes a proof over all of them.


def interchange_loops(function: func.FuncOp) -> None:
    _interchange_in(function.entry_block)


def _interchange_in(block: ir.Block) -> None:
    """Only outside kernels, or as the whole body of one's loop: elsewhere the threads are already taken."""
    for op in list(block):
        if isinstance(op, SeqOp) and (nest := _perfect_nest(op)):
            free = [loop for loop in nest if next(collisions(op, loop), None) is None]
            # If the free loops are the outer ones, their order is right already.
            for loop in free if free != nest[: len(free)] else ():
                outer, nest = nest[0], [other for other in nest if other != loop]
                make_parallel(loop, outer)
        elif not isinstance(op, ParOp) or (op.scope is None and len(statements(op.body)) == 1):
            for inner in blocks_of(op):
                _interchange_in(inner)


def _perfect_nest(outer: SeqOp) -> list[Loop]:
    """All the loops in `outer`, if each is the whole body of the one before and has fixed bounds; or none."""
    nest = nested(outer, (ParOp, SeqOp))
    if not 2 <= len(nest) <= _MAX_DEPTH or any(statements(a.body) != [b] for a, b in pairwise(nest)):
        return []
    if any(loop.scope is not None if isinstance(loop, ParOp) else loop.until is not None for loop in nest):
        return []
    return nest if all(is_invariant(bound, outer) for loop in nest for bound in loop.operands) else []
