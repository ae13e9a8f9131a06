"""Spell values as the user would, for messages and signatures."""

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import ops
from texpr_mlir.dialect.buffers import tensors_behind
from texpr_mlir.dialect.ops import Kind, defining_op, labels_of, literal_of
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.types import Index, dtype_of

# The spelling and the precedence of each infix operator.
INFIX = {
    Kind.MUL: ("*", 10),
    Kind.DIV: ("/", 10),
    Kind.REM: ("%", 10),
    Kind.ADD: ("+", 9),
    Kind.SUB: ("-", 9),
    Kind.SHL: ("<<", 8),
    Kind.SHR: (">>", 8),
    Kind.LT: ("<", 7),
    Kind.LE: ("<=", 7),
    Kind.GT: (">", 7),
    Kind.GE: (">=", 7),
    Kind.EQ: ("==", 6),
    Kind.NE: ("!=", 6),
    Kind.AND: ("&", 5),
    Kind.XOR: ("^", 4),
    Kind.OR: ("|", 3),
}
_DEPTH = 8  # Deeper than this, an expression is elided: as a tree, a shared value could be spelt without end.


def name_of(value: ir.Value) -> str | None:
    """The user's name for an argument, a loop's index or a buffer."""
    if argument := as_argument(value):
        return argument.label or argument.name
    op = defining_op(value)
    if op is None:
        labels = labels_of(value.owner.owner.opview)
        return labels[value.arg_number] if value.arg_number < len(labels) else None
    if isinstance(op, ops.TileOp):
        return op.parameter.value
    return next(iter(labels_of(op)), None)


def buffer_name(buffer: ir.Value) -> str:
    return name_of(tensors_behind(buffer)[0]) or "a temporary"


def describe(value: Index, precedence: int = 0, depth: int = _DEPTH) -> str:
    """An expression such as `i * 64 + j`, in brackets if it binds less tightly than `precedence`."""
    if isinstance(value, int):
        return str(value)
    if (number := literal_of(value)) is not None:
        return str(number)
    op = defining_op(value)
    if depth == 0:
        return "..."
    if isinstance(op, ops.AlignedOp):
        return f"aligned({op.bytes.value}, {buffer_name(op.base)})"
    if isinstance(op, ops.MultiprocessorsOp):
        return "multiprocessors"
    if isinstance(op, ops.ViewOp):
        indices = ", ".join(describe(subscript.start, 0, depth - 1) for subscript in op.subscripts)
        return f"{buffer_name(op.base)}[{indices}]" if indices else buffer_name(op.base)
    if not isinstance(op, ops.ElemwiseOp):
        return name_of(value) or "_"
    if op.kind is Kind.CAST:
        return describe(op.operands[0], precedence, depth - 1)
    if op.kind is Kind.NEG:
        return "-" + describe(op.operands[0], 11, depth - 1)
    if op.kind not in INFIX:
        name = "cdiv" if op.kind is Kind.TILES else str(op.kind)
        return f"{name}({', '.join(describe(operand, 0, depth - 1) for operand in op.operands)})"
    symbol, own = INFIX[op.kind]
    if dtype_of(value.type) is DType.BOOL and op.kind in (Kind.AND, Kind.OR):
        symbol, own = symbol * 2, 2 if op.kind is Kind.AND else 1
    text = f"{describe(op.operands[0], own, depth - 1)} {symbol} {describe(op.operands[1], own + 1, depth - 1)}"
    return f"({text})" if own < precedence else text
