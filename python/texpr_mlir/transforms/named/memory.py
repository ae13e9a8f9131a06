"""Follow values through buffers as if they were tensors. When unsure, an op is taken to write."""

from collections.abc import Callable

from mlir import ir
from mlir.dialects import linalg

from texpr_mlir.dialect import ops
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.named import Named, is_tensor, named_in, spec_of
from texpr_mlir.dialect.ops import defining_op
from texpr_mlir.dialect.specs import Affine, Spec
from texpr_mlir.dialect.traverse import erase_unused, nested, statement_in, users_of
from texpr_mlir.dialect.types import is_buffer

_CONVERSIONS = ("bufferization.to_tensor", "bufferization.to_buffer")
_PURE_UPSTREAM = ("tensor.empty", "tensor.dim", "memref.dim", "linalg.fill", *_CONVERSIONS)


def may_alias(first: ir.Value, second: ir.Value) -> bool:
    if not (is_buffer(first) and is_buffer(second)):
        return False
    roots = root_of(first), root_of(second)
    return roots[0] == roots[1] or not all(isinstance(defining_op(root), ops.LetOp | None) for root in roots)


def reads_what_it_writes(named: Named) -> bool:
    """Whether writing one element of the output could change what another one reads."""
    spec = named.spec
    own = tuple(Affine.of_index(index, len(spec.indices)) for index in range(spec.kept))
    return any(
        may_alias(named.inputs[read.operand], named.target)
        and (named.inputs[read.operand] != named.target or read.subscripts != own or spec.combiner is not None)
        for read in spec.reads
    )


def _written_by(op: ir.OpView) -> list[ir.Value]:
    if spec_of(op) is not None:
        return [] if len(op.results) else [op.operands[len(op.operands) - 1]]
    if isinstance(op, linalg.GenericOp):
        return list(op.outputs)
    only_reads = isinstance(op, ops.ViewOp | ops.ShapeOp) or op.operation.name in ("memref.dim", *_CONVERSIONS)
    return [] if only_reads else list(op.operands)


def _uses_of_memory(buffer: ir.Value) -> list[tuple[ir.OpView, ir.Value]] | None:
    """Each op that takes the buffer's memory, with the operand by which it does. None if it has unknown aliases."""
    pending, found = [root_of(buffer)], []
    if not isinstance(defining_op(pending[0]), ops.LetOp | None):
        return None
    while pending:
        value = pending.pop()
        for user in users_of(value):
            aliases = [result for result in user.results if is_buffer(result)]
            if aliases and not isinstance(user, ops.ViewOp):
                return None
            pending += aliases
            found.append((user, value))
    return found


def is_left_alone(buffer: ir.Value, first: ir.OpView, last: ir.OpView, *, unread: bool = False) -> bool:
    """Whether nothing between two ops of one block writes the buffer or, with `unread`, even reads it."""
    if (uses := _uses_of_memory(buffer)) is None:
        return False
    for user, operand in uses:
        statement = statement_in(first.operation.block, user) if unread or operand in _written_by(user) else None
        if statement is not None and first.is_before_in_block(statement) and statement.is_before_in_block(last):
            return False
    return True


def last_user(buffer: ir.Value, op: ir.OpView, accept: Callable[[ir.OpView], bool]) -> ir.OpView | None:
    """Of those that are accepted, and stand before `op` in its block."""
    found = None
    for user in users_of(buffer):
        is_earlier = user.operation.block == op.operation.block and user.is_before_in_block(op)
        if is_earlier and (found is None or found.is_before_in_block(user)) and accept(user):
            found = user
    return found


def producer_of(value: ir.Value, reader: ir.OpView, accept: Callable[[Spec], bool] = bool) -> Named | None:
    """The named op that gave all of `value` what it holds at `reader`, if it would give the same there."""
    op = defining_op(value)
    if isinstance(op, ops.ViewOp):
        return None  # A window may overhang its base, and then does not hold all that is written to it.
    if is_buffer(value):
        op = last_user(value, reader, lambda user: value in _written_by(user))
    named = Named.of(op)
    if (
        named is None
        or not accept(named.spec)
        or named.accumulates
        or named.op.operation.block != reader.operation.block
    ):
        return None
    sources = [source for source in named.inputs if is_buffer(source)]
    if any(may_alias(source, value) for source in sources):
        return None
    return named if all(is_left_alone(b, named.op, reader) for b in (*sources, value) if is_buffer(b)) else None


def _is_temporary(buffer: ir.Value) -> bool:
    return isinstance(let := defining_op(buffer), ops.LetOp) and let.level is None


def _is_only_written(value: ir.Value, user: ir.OpView) -> bool:
    if spec_of(user) is not None:
        return value in _written_by(user) and list(user.operands).count(value) == 1
    return isinstance(user, ops.BindOp) and user.is_fill


def is_read_once(value: ir.Value) -> bool:
    """Whether the op that gives `value` could go, along with its one reader."""
    if is_tensor(value):
        return len(users_of(value)) == 1
    if not _is_temporary(value):
        return False
    readers = [user for user in users_of(value) if not _is_only_written(value, user) or _accumulates(user)]
    return len(readers) == 1


def _accumulates(op: ir.OpView) -> bool:
    return (named := Named.of(op)) is not None and named.accumulates


def erase_dead(function: ir.OpView) -> None:
    """Erase the named ops whose outcome nothing reads, and what only they used."""
    for named in reversed(named_in(function)):
        target = named.target
        if is_tensor(target):
            is_dead = not users_of(target)
        else:
            is_dead = _is_temporary(target) and all(_is_only_written(target, user) for user in users_of(target))
        if is_dead:
            named.op.erase()
    erase_unused(function)
    for op in reversed(nested(function)):
        if op.operation.name in _PURE_UPSTREAM and len(op.results) == 1 and not users_of(op.results[0]):
            op.erase()
    erase_unused(function)
