"""Follow values through buffers as if they were tensors. When unsure, an op is taken to write."""

from mlir import ir
from mlir.dialects import linalg

from texpr_mlir.dialect import ops
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.named import Named, is_tensor, named_in
from texpr_mlir.dialect.ops import defining_op
from texpr_mlir.dialect.specs import Affine
from texpr_mlir.dialect.traverse import erase_unused, nested, users_of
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
    if named := Named.of(op):
        return [named.target]
    if isinstance(op, linalg.GenericOp):
        return list(op.outputs)
    only_reads = isinstance(op, ops.ViewOp | ops.ShapeOp) or op.operation.name in ("memref.dim", *_CONVERSIONS)
    return [] if only_reads else list(op.operands)


def writes(op: ir.OpView, buffer: ir.Value) -> bool:
    return any(may_alias(value, buffer) for inner in nested(op) for value in _written_by(inner))


def touches(op: ir.OpView, buffer: ir.Value) -> bool:
    return any(may_alias(value, buffer) for inner in nested(op) for value in inner.operands)


def ops_before(op: ir.OpView) -> list[ir.OpView]:
    """Those of its block, nearest first."""
    block = list(op.operation.block)
    return block[: next(n for n, other in enumerate(block) if other == op)][::-1]


def producer_of(value: ir.Value, reader: ir.OpView) -> Named | None:
    """The named op that gave all of `value` what it holds at `reader`, if it would give the same there."""
    if not is_buffer(value) and Named.of(defining_op(value)) is None:
        return None
    earlier = ops_before(reader)
    gives = (lambda op: op == defining_op(value)) if is_tensor(value) else (lambda op: writes(op, value))
    distance = next((n for n, op in enumerate(earlier) if gives(op)), None)
    named = None if distance is None else Named.of(earlier[distance])
    if named is None or distance is None or named.target != value or named.accumulates:
        return None
    sources = [source for source in named.inputs if is_buffer(source)]
    return None if any(writes(op, source) for source in sources for op in earlier[: distance + 1]) else named


def _is_temporary(buffer: ir.Value) -> bool:
    return isinstance(let := defining_op(buffer), ops.LetOp) and let.level is None


def _is_only_written(value: ir.Value, user: ir.OpView) -> bool:
    if named := Named.of(user):
        return named.target == value and value not in named.inputs
    return isinstance(user, ops.BindOp) and user.is_fill


def is_read_once(value: ir.Value) -> bool:
    """Whether the op that gives `value` could go, along with its one reader."""
    if is_tensor(value):
        return len(users_of(value)) == 1
    readers = [user for user in users_of(value) if not _is_only_written(value, user) or _accumulates(user)]
    return _is_temporary(value) and len(readers) == 1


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
