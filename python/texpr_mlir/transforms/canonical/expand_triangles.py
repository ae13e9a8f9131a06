"""Write out the iterations of an unrolled loop whose index is in the bounds of another, so that those are literals.

@unroll seq 2 |i| {                          @unroll seq 1 |j| { f(0, j) }
    @unroll seq i + 1 |j| { f(i, j) }   =>   @unroll seq 2 |j| { f(1, j) }
}
"""

from mlir.dialects import func

from texpr_mlir.analysis.invariance import values_behind
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.ops import SeqOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import ancestors, nested
from texpr_mlir.transforms.edits.nesting import write_out
from texpr_mlir.transforms.normalise.fold_constants import fold_constants

MAX_UNROLLED = 2**16  # Ops.


def expand_triangles(function: func.FuncOp) -> None:
    while found := list(dict.fromkeys(filter(None, map(_decider, nested(function, SeqOp))))):
        outermost = [loop for loop in found if not any(outer in found for outer in ancestors(loop))]
        size = len(nested(function))
        for loop in outermost:
            size += len(range(*loop.bounds)) * len(nested(loop))
            if size > MAX_UNROLLED:
                raise error_at(loop, f"unrolled, this loop has more than {MAX_UNROLLED} operations")
            write_out(loop)
        fold_constants(function)


def _decider(loop: SeqOp) -> SeqOp | None:
    """The outermost unrolled loop, with literal bounds, on whose index the bounds of one to be unrolled depend."""
    if not choice_of(loop, "unroll"):
        return None
    around = [op for op in ancestors(loop) if isinstance(op, SeqOp) and (op.unroll or choice_of(op, "unroll"))]
    sources = values_behind(loop.operands)
    return next((op for op in reversed(around) if op.index in sources and not len(op.operands)), None)
