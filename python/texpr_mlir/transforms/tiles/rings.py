"""Make a ring of some shared tiles."""

from collections.abc import Sequence

from mlir import ir

from texpr_mlir.dialect import build
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import ConsumeOp, LetOp, ProduceOp, source_of
from texpr_mlir.dialect.scopes import team_around
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.traverse import is_pure, move, statement_in, users_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before


def as_ring(tile: ir.Value, slots: int) -> None:
    let = source_of(tile, LetOp)
    let.ring = slots
    if (first := team_around(let).body.operations[0]) != let:
        let.move_before(first)


def make_ring(loads: Sequence[Structured], first: ir.OpView, last: ir.OpView, slots: int) -> None:
    """The loads go just before the `first` reader of their tiles, and hold their slot until the `last` is done."""
    rings, block = [load.output for load in loads], first.operation.block
    for ring in reversed(rings):
        as_ring(ring, slots)
    with before(first):
        produce, consume = build.with_body(ProduceOp(rings)), build.with_body(ConsumeOp(rings))
    move([load.op for load in loads], produce.body)
    windows = [op for op in block if is_pure(op) and op.is_before_in_block(produce) and set(op.operands) & set(rings)]
    held = [op for op in block if consume.is_before_in_block(op) and not last.is_before_in_block(op)]
    for op in [op for op in held if isinstance(op, LetOp) or is_pure(op)]:
        if not any(
            isinstance(x, ir.OpResult) and (x.owner.opview in (*held, *windows) or x in rings) for x in op.operands
        ):
            op.move_before(produce)
            held.remove(op)
    later = [op for op in block if last.is_before_in_block(op) and op.operation.name != "scf.yield"]
    users = (user for op in held for result in op.results for user in users_of(result))
    move([*windows, *held, *(later if any(statement_in(block, user) in later for user in users) else ())], consume.body)
    names = " and ".join(f"`{buffer_name(ring)}`" for ring in rings)
    journal.note(produce, f"{names} go round a ring of {slots} slots")
