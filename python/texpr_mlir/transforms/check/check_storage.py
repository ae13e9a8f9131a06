"""Hold the types that are only for storage to their rules. That a packed row is even becomes a condition.

func.func @f(%K: index, %w: memref<?xi4>)    =>    texpr.require %even, "K % 2 == 0"
"""

from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.stages import stages_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.ops import BindOp, InstructionOp, Kind, RequireOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import arguments_of
from texpr_mlir.dialect.traverse import first_statement, nested
from texpr_mlir.dialect.types import dtype_of, is_buffer
from texpr_mlir.transforms.edits.rewriting import before


def check_storage(function: func.FuncOp) -> None:
    for op in nested(function, (BindOp, InstructionOp)):
        operands = op.operands if isinstance(op, InstructionOp) else [op.base] * (op.combiner is not None)
        for dtype in (dtype_of(value.type) for value in (*operands, *op.results)):
            if dtype.is_for_storage:
                what = "an instruction cannot take it" if isinstance(op, InstructionOp) else "it cannot accumulate"
                raise error_at(op, f"`{dtype}` is only for storage, so {what}", help="use a wider type, and convert")
    stages = stages_of(function)
    for argument, value in arguments_of(function):
        if not (dtype := dtype_of(value.type)).is_packed:
            continue
        if stages is not None and value not in stages.parameters:
            message = f"`{buffer_name(value)}` cannot be of `{dtype}`, because this function has shapes from data"
            raise error_at(function, message, help="use a type of 8 bits")
        last = extents_of(value)[-1] if is_buffer(value) and value.type.rank else 1
        if isinstance(last, int) and last % 2:
            note = f"`{dtype}` has two elements to a byte"
            raise error_at(function, f"`{argument.name}` must be a tensor whose last dimension is even", note)
        if not Facts(top := first_statement(function)).is_multiple(last, 2):
            with before(top), value.location:
                even = build.elemwise(Kind.EQ, indices.rem(last, 2), 0)
                RequireOp(even, describe(even))
