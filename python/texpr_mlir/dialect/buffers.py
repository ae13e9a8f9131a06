"""Ask a buffer for its extents, and a window for the memory behind it."""

from mlir import ir

from texpr_mlir.dialect import ops
from texpr_mlir.dialect.ops import defining_op, join_indices
from texpr_mlir.dialect.types import DYNAMIC, Index


def extents_of(buffer: ir.Value) -> list[Index]:
    shape = buffer.type.shape
    if DYNAMIC not in shape:
        return list(shape)
    op = defining_op(buffer)
    if isinstance(op, ops.ViewOp):
        return [subscript.extent for subscript in op.subscripts if subscript.extent is not None]
    if op is None:
        op = shape_op_of(buffer)
        assert op is not None, "validation gives every argument with a dynamic extent a texpr.shape"
    return join_indices(shape, op.dynamic_extents)


def shape_op_of(argument: ir.Value) -> ops.ShapeOp | None:
    for op in argument.owner:  # It stands near the top, whereas the argument's uses can be many.
        if isinstance(op, ops.ShapeOp) and op.base == argument:
            return op
    return None


def windows_over(buffer: ir.Value) -> list[ops.ViewOp]:
    """The views that lead from `buffer` to its root, starting at the one that gives `buffer`."""
    chain = []
    while isinstance(op := defining_op(buffer), ops.ViewOp):
        chain.append(op)
        buffer = op.base
    return chain


def edges_over(buffer: ir.Value) -> set[ops.Edge]:
    """Of the windows that lead to `buffer`, those by which an element of it may lie outside its root."""
    return {s.edge for view in windows_over(buffer) for s in view.subscripts} - {ops.Edge.INSIDE}


def root_of(buffer: ir.Value) -> ir.Value:
    """The argument or new buffer that `buffer` is, or is a window onto."""
    chain = windows_over(buffer)
    return chain[-1].base if chain else buffer


def tensors_behind(buffer: ir.Value) -> list[ir.Value]:
    """The roots whose memory a buffer may be, through any aliases."""
    op = defining_op(root := root_of(buffer))
    return [t for tensor in op.tensors for t in tensors_behind(tensor)] if isinstance(op, ops.AliasOp) else [root]


def let_of(buffer: ir.Value) -> ops.LetOp | None:
    op = defining_op(root_of(buffer))
    return op if isinstance(op, ops.LetOp) else None


def level_of(buffer: ir.Value) -> ops.Level | None:
    """Where the buffer lives, or None if that is not yet decided."""
    let = let_of(buffer)
    return ops.Level.GLOBAL if let is None else let.level
