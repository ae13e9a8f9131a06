"""Give each use of a window a copy of its own, just before it, since source has no name for a window.

    %w = texpr.view %a[%i for 64]                texpr.produce %t {
    texpr.produce %t { t = %w }            =>      %w = texpr.view %a[%i for 64]
                                                   t = %w
                                                 }

A constant moves in the same way. An unsigned one is a cast of a signless one.
"""

from mlir import ir
from mlir.dialects import arith, func

from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.ops import ElemwiseOp, ViewOp, defining_op, literal_of, unsigned_literal_of
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import ancestors, erase_unused, is_defined_in, nested


def sink_windows(function: func.FuncOp) -> None:
    for op in nested(function, (ViewOp, ElemwiseOp, arith.ConstantOp)):
        if _floats(op):
            for use in list(op.result.uses):
                if not _floats(user := use.owner.opview):
                    user.operands[use.operand_number] = _copy(op, _anchor(op, user))
    erase_unused(function)


def _floats(op: ir.OpView | None) -> bool:
    if isinstance(op, ElemwiseOp):
        return unsigned_literal_of(op.result) is not None
    return isinstance(op, arith.ConstantOp) or (isinstance(op, ViewOp) and op.is_window)


def _anchor(op: ir.OpView, user: ir.OpView) -> ir.OpView:
    """A window that a tile statement's body reads stands before the statement, unless the body chooses it."""
    around = ancestors(user) if isinstance(op, ViewOp) and not isinstance(user, GenericOp) else ()
    statement = next((outer for outer in around if isinstance(outer, GenericOp)), None)
    return statement if statement is not None and _is_outside(op, statement) else user


def _is_outside(op: ir.OpView, statement: GenericOp) -> bool:
    return all(
        _is_outside(source, statement) if _floats(source := defining_op(value)) else not is_defined_in(value, statement)
        for value in op.operands
        if literal_of(value) is None
    )


def _copy(op: ir.OpView, anchor: ir.OpView) -> ir.Value:
    moving = [value for value in op.operands if literal_of(value) is not None or _floats(defining_op(value))]
    copies = {value: _copy(defining_op(value), anchor) for value in moving}
    with ir.InsertionPoint(anchor):
        return clone(op, copies).result
