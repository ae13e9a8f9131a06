"""Divide once, before a loop, where the loop's steps would all get the same quotient. LLVM dares not.

texpr.seq %k {                                        %row = texpr.elemwise div %tile, %across
  %row = texpr.elemwise div %tile, %across     =>     texpr.seq %k { ... }
}
"""

from mlir.dialects import func

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect.ops import ConsumeOp, ElemwiseOp, Kind, ProduceOp, SeqOp, literal_of
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.traverse import is_defined_in, is_pure, nested, parent_of
from texpr_mlir.dialect.types import is_index


def hoist_divisions(function: func.FuncOp) -> None:
    for op in nested(function, ElemwiseOp):
        is_division = op.kind in (Kind.DIV, Kind.REM, Kind.CDIV) and is_index(op.result)
        if is_division and literal_of(op.operands[1]) is None and pars_around(op):
            while _hoist(op):
                pass


def _hoist(op: ElemwiseOp) -> bool:
    if not isinstance(holder := parent_of(op), SeqOp | ProduceOp | ConsumeOp):
        return False
    needed = slice_of([op.result], lambda value: not is_defined_in(value, holder))
    made = {result for each in needed for result in each.results}
    inner = {value for each in needed for value in each.operands if is_defined_in(value, holder)}
    if not all(map(is_pure, needed)) or not inner <= made:
        return False
    for each in needed:
        each.move_before(holder)
    return True
