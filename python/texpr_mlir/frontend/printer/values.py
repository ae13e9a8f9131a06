"""Decide which values of a block get a `let`, and what to call them.

The front end puts each op in the block where it is written, and reads memory where a read is written. So a value can be
written out at its use only if that leaves the op in its block, and a read on its side of every statement.
"""

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import ops
from texpr_mlir.dialect.describe import buffer_name, name_of
from texpr_mlir.dialect.ops import Kind, defining_op, literal_of, unsigned_literal_of
from texpr_mlir.dialect.structured import GenericOp, IndexOp, statement_around
from texpr_mlir.dialect.traverse import is_pure, only_reads, statement_in, users_of
from texpr_mlir.dialect.types import dtype_of, is_buffer, is_index
from texpr_mlir.frontend.printer.expressions import AND, Text

_SHORT = 14  # Characters. A value that is no longer is written out at each of its uses.
_LONG = 100
_LONG_TERM = 200
_LONG_GUARD = 2000
_RESULTS: dict[Kind | None, str] = {Kind.MUL: "times", Kind.DIV: "share", Kind.CDIV: "tiles", Kind.REM: "rest"}


def is_window(op: ir.OpView) -> bool:
    return isinstance(op, ops.ViewOp) and op.is_window


def is_constant(op: ir.OpView) -> bool:
    return len(op.results) == 1 and (literal_of(op.result), unsigned_literal_of(op.result)) != (None, None)


def gives_value(op: ir.OpView) -> bool:
    """Whether it is no statement, but part of an expression."""
    return is_pure(op) or only_reads(op) or isinstance(op, IndexOp)


def _users(value: ir.Value) -> list[ir.OpView]:
    """Looking through windows, which are written where they are used. The header spells the shapes for itself."""
    found = []
    for user in users_of(value):
        if is_window(user):
            found += _users(user.result)
        elif not isinstance(user, ops.ShapeOp) and (not is_pure(user) or _is_needed(user)):
            found.append(user)
    return found


def _is_needed(op: ir.OpView) -> bool:
    pending, seen = [op], {op.result}
    while pending:
        for user in users_of(pending.pop().result):
            if not is_pure(user) and not isinstance(user, ops.ShapeOp):
                return True
            if is_pure(user) and user.result not in seen:
                seen.add(user.result)
                pending.append(user)
    return False


class Uses:
    def __init__(self, block: ir.Block):
        self._block = block
        self._places: dict[ir.Operation, tuple[int, int]] = {}  # Of each op, and how many statements are before it.
        statements = 0
        for position, op in enumerate(block):
            self._places[op.operation] = position, statements
            statements += not gives_value(op)

    def is_unused(self, op: ir.OpView) -> bool:
        return not _users(op.result)

    def can_inline(self, op: ir.OpView, text: Text) -> bool:
        users = _users(op.result)
        most = _LONG_GUARD if text.precedence == AND else _LONG_TERM if statement_around(op) is not None else _LONG
        if is_buffer(op.result) or len(text.text) > most:
            return False
        first = min(users, key=lambda user: (self._place(user)[0], user.operation.block != self._block))
        if first.operation.block != self._block:
            return False
        if text.reads:
            return len(users) == 1 and self._place(first)[1] == self._place(op)[1]
        return len(users) == 1 or len(text.text) <= _SHORT

    def _place(self, op: ir.OpView) -> tuple[int, int]:
        statement = statement_in(self._block, op)
        assert statement is not None
        return self._places[statement.operation]


def wishes_for(op: ir.OpView, names: dict[ir.Value, str]) -> list[str]:
    """Names for a value, from what it is used for or made of."""
    value = op.results[0]
    if op.location.is_a_name() and op.location.name_str.isidentifier():
        return [op.location.name_str]
    if isinstance(op, ops.AlignedOp):
        return [f"{buffer_name(op.base)}_aligned"]
    if isinstance(op, ops.AliasOp):
        return [f"{buffer_name(value)}_view"]
    if isinstance(op, ops.MultiprocessorsOp):
        return ["multiprocessors"]
    if isinstance(op, ops.ViewOp):
        return [f"{buffer_name(op.base)}_value"]
    if not is_index(value):
        return ["holds" if dtype_of(value.type) is DType.BOOL else "v"]
    subject = next((names[operand] for operand in op.operands if operand in names), None)
    is_simple = isinstance(op, ops.ElemwiseOp) and subject and any(literal_of(v) is not None for v in op.operands)
    if is_simple and op.kind in (Kind.CDIV, Kind.MUL) and defining_op(op.operands[0]) is None:
        return [f"{subject}_{'tiles' if op.kind is Kind.CDIV else 'start'}"]
    for user in users_of(value):
        if isinstance(user, ops.ParOp) and value in user.extents:
            return [f"{name_of(user.indices[user.extents.index(value)]) or 'i'}_count"]
    for user in users_of(value):
        if isinstance(user, ops.SeqOp) and user.bounds[1] == value:
            return [f"{name_of(user.index) or 'i'}_end"]
        if isinstance(user, ops.ViewOp | ops.BindOp) and not isinstance(user.operation.parent.opview, GenericOp):
            axes = [axis for axis, subscript in enumerate(user.subscripts) if subscript.start == value]
            if axes:
                return [{(2, 0): "row", (2, 1): "column"}.get((len(user.subscripts), axes[0]), "at")]
    sizes = [name for name in map(name_of, op.operands) if name]
    return [f"{sizes[0]}_{_RESULTS.get(getattr(op, 'kind', None), 'part')}" if sizes else "count"]
