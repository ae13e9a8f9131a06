"""Make atomic the updates in which the iterations of a loop that the user has bound to hardware may meet.

    texpr.par thread (%t) in (128) {               texpr.par thread (%t) in (128) {
      texpr.bind %total[] add %v            =>       texpr.bind %total[] add %v atomic
    }                                              }

Such a loop cannot be put in order, as one that is left to the scheduler would be.
"""

from mlir.dialects import func

from texpr_mlir.analysis.dependences import collisions
from texpr_mlir.dialect.ops import BindOp, ParOp
from texpr_mlir.dialect.traverse import nested


def share_updates(function: func.FuncOp) -> None:
    for loop in nested(function, ParOp):
        if loop.scope is not None and any(op.combiner is not None for op in nested(loop, BindOp)):
            for collision in [collision for collision in collisions(loop) if collision.is_reduction]:
                collision.first.op.atomic = collision.second.op.atomic = True
