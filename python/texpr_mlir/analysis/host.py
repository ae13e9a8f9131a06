"""What the C stub can compute: integer arithmetic on sizes and scalar arguments, and comparisons of floats."""

from mlir import ir

from texpr_mlir.dialect.indices import TESTS
from texpr_mlir.dialect.ops import ElemwiseOp, InstructionOp, Kind, defining_op
from texpr_mlir.dialect.traverse import is_pure
from texpr_mlir.dialect.types import dtype_of, is_buffer

_DEVICE_ONLY = frozenset({Kind.POPCOUNT, Kind.BITCAST})


def is_host_op(op: ir.OpView) -> bool:
    """Whether the stub can run this op, given its operands."""
    if not isinstance(op, ElemwiseOp):
        return is_pure(op) and not isinstance(op, InstructionOp)
    on_floats = any(dtype_of(value.type).is_float for value in (*op.operands, op.result))
    return op.kind in TESTS or not (on_floats or op.kind in _DEVICE_ONLY)


def is_host_value(value: ir.Value) -> bool:
    """Whether the stub can compute a value that is defined outside every kernel."""
    pending, seen = [value], {value}
    while pending:
        if (op := defining_op(pending.pop())) is not None:
            if not is_host_op(op):
                return False
            fresh = [operand for operand in op.operands if operand not in seen and not is_buffer(operand)]
            seen.update(fresh)
            pending += fresh
    return True
