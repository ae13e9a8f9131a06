"""From where to where in the text a buffer is in use."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.dialect.ops import LetOp
from texpr_mlir.dialect.traverse import nested, statement_in


@dataclass(frozen=True)
class Lifetime:
    first: int
    last: int

    def overlaps(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last


def lifetimes(root: ir.OpView, lets: Sequence[LetOp]) -> dict[LetOp, Lifetime]:
    """A buffer lives through the whole of each statement in its `let`'s block that uses it, so loops are covered."""
    position = {op: number for number, op in enumerate(nested(root))}
    found = {}
    for let in lets:
        users = [statement_in(let.operation.block, access.op) for access in accesses_to(let.result)] or [let]
        first, last = min(users, key=position.__getitem__), max(users, key=position.__getitem__)
        found[let] = Lifetime(position[first], position[_last_op_in(last)])
    return found


def _last_op_in(op: ir.OpView) -> ir.OpView:
    while blocks := [block for region in op.regions for block in region.blocks if len(block.operations)]:
        op = blocks[-1].operations[len(blocks[-1].operations) - 1]
    return op
