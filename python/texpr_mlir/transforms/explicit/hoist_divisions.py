"""Divide once, before a loop, where the loop's steps would all get the same quotient. LLVM dares not.

texpr.seq %k {                                        %row = texpr.elemwise div %tile, %across
  %row = texpr.elemwise div %tile, %across     =>     texpr.seq %k { ... }
}
"""

from mlir.dialects import func

from texpr_mlir.dialect.ops import ConsumeOp, ElemwiseOp, Kind, ProduceOp, SeqOp, literal_of
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.traverse import nested, parent_of
from texpr_mlir.dialect.types import is_index
from texpr_mlir.transforms.edits.nesting import lift_out


def hoist_divisions(function: func.FuncOp) -> None:
    for op in nested(function, ElemwiseOp):
        is_division = op.kind in (Kind.DIV, Kind.REM, Kind.CDIV) and is_index(op.result)
        if is_division and literal_of(op.operands[1]) is None and pars_around(op):
            while isinstance(holder := parent_of(op), SeqOp | ProduceOp | ConsumeOp) and lift_out(op.results, holder):
                pass
