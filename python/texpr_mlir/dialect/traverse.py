"""Find ops, and move or remove them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.dialect import ops
from texpr_mlir.dialect.native import clone, erase_unused_of, find
from texpr_mlir.dialect.ops import defining_op

_HOST = (ops.AlignedOp, ops.AliasOp, ops.MultiprocessorsOp, ops.TensorMapOp)
_PURE = (ops.ElemwiseOp, arith.ConstantOp, ops.TileOp, *_HOST)


def blocks_of(op: ir.OpView) -> list[ir.Block]:
    if not (count := len(regions := op.regions)):
        return []
    # MLIR's iterators end by a C++ exception, which takes longer than all the rest.
    return [blocks[n] for blocks in [regions[n].blocks for n in range(count)] for n in range(len(blocks))]


def nested(op: ir.OpView, kind: Any = None) -> list[Any]:
    """`op` and all the ops inside it that are instances of `kind`, outer ones and earlier ones first."""
    if kind is not None:
        return find(op, kind if isinstance(kind, tuple) else (kind,))
    found = []

    def visit(inner: ir.Operation) -> ir.WalkResult:
        found.append(inner.opview)
        return ir.WalkResult.ADVANCE

    op.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def parent_of(op: ir.OpView) -> ir.OpView | None:
    parent = op.operation.parent
    return None if parent is None else parent.opview


def ancestors(op: ir.OpView) -> Iterator[ir.OpView]:
    """The ops around `op`, innermost first."""
    while (parent := parent_of(op)) is not None:
        yield parent
        op = parent


def is_within(op: ir.OpView, outer: ir.OpView) -> bool:
    return op == outer or any(ancestor == outer for ancestor in ancestors(op))


def is_defined_in(value: ir.Value, outer: ir.OpView) -> bool:
    return is_within(defining_op(value) or value.owner.owner.opview, outer)


def statement_in(block: ir.Block, op: ir.OpView) -> ir.OpView | None:
    """The op of `block` that is `op` or holds it."""
    current: ir.OpView | None = op
    while current is not None and (parent := parent_of(current)) is not None:
        if current.operation.block == block:
            return current
        current = parent
    return None


def users_of(value: ir.Value) -> list[ir.OpView]:
    return [use.owner.opview for use in value.uses]


def is_pure(op: ir.OpView) -> bool:
    """Whether the op only computes a scalar or a window from its operands, and touches no memory."""
    if isinstance(op, ops.InstructionOp):
        return bool(op.pure)
    return isinstance(op, _PURE) or (isinstance(op, ops.ViewOp) and op.is_window)


def only_reads(op: ir.OpView) -> bool:
    """Whether the op is the read of an element, or an `scf.if` that gives a value and does no more than read."""
    if op.operation.name == "scf.if" and len(op.results):
        return all(only_reads(inner) for block in blocks_of(op) for inner in statements(block))
    return isinstance(op, ops.ViewOp) and not op.is_window


def statements(block: ir.Block) -> list[ir.OpView]:
    """The ops of a block that do something: all but the pure ones and the terminator."""
    return [op for op in block if not is_pure(op) and op.operation.name not in ("scf.yield", "func.return")]


def unrolled_size(op: ir.OpView) -> int:
    """The number of ops, once the loops that are marked so have been unrolled."""
    inner = sum(unrolled_size(child) for block in blocks_of(op) for child in block)
    return 1 + inner * (len(range(*op.bounds)) if isinstance(op, ops.SeqOp) and op.unroll else 1)


def move(moved: Iterable[ir.OpView], block: ir.Block) -> None:
    """Move ops to the end of `block`, but before an `scf.yield` that ends it."""
    count = len(block.operations)
    last = block.operations[count - 1] if count else None
    for op in list(moved):
        if last is not None and last.operation.name == "scf.yield":
            op.move_before(last)
        else:
            block.append(op)


def clone_all(cloned: Sequence[ir.OpView], mapping: dict[ir.Value, ir.Value]) -> list[ir.OpView]:
    """Copy ops to the current insertion point, adding their results to `mapping`."""
    copies = []
    for op in cloned:
        used = mapping if len(op.regions) else {value: mapping[value] for value in op.operands if value in mapping}
        copies.append(clone(op, used))
        mapping.update(zip(op.results, copies[-1].results, strict=True))
    return copies


def replace(op: ir.OpView, value: ir.Value) -> None:
    op.result.replace_all_uses_with(value)
    op.erase()


def erase_unused(root: ir.OpView) -> None:
    """Erase the pure ops, reads and buffers inside `root` that nothing uses."""
    erase_unused_of(root, (*_PURE, ops.ViewOp, ops.LetOp, ops.InstructionOp))


def does_work(op: ir.OpView) -> bool:
    return isinstance(op, ops.BindOp) or bool(len(op.regions))


def first_statement(function: ir.OpView) -> ir.OpView:
    """The first op of a function that does work. Its shapes and requirements stand before that."""
    works = filter(does_work, function.entry_block)
    return next(works, function.entry_block.operations[len(function.entry_block.operations) - 1])
