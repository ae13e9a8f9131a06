"""Drop what was asked of the statements. It has settled into their marks, or been obeyed.

linalg.generic {texpr.asked = {via = ...}, texpr.via = "mma"}   =>   linalg.generic {texpr.via = "mma"}
"""

from mlir.dialects import func

from texpr_mlir.dialect.hints import ASKED
from texpr_mlir.dialect.traverse import nested


def forget_hints(function: func.FuncOp) -> None:
    for op in nested(function):
        if ASKED in op.attributes:
            del op.attributes[ASKED]
