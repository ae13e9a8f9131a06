"""From where to where in the text a buffer is in use."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.dialect.ops import LetOp
from texpr_mlir.dialect.traverse import ancestors, blocks_of, statement_in


@dataclass(frozen=True)
class Lifetime:
    first: int
    last: int

    def overlaps(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last


def lifetimes(root: ir.OpView, lets: Sequence[LetOp]) -> dict[LetOp, Lifetime]:
    """A buffer lives through the whole of each statement in its `let`'s block that uses it, so loops are covered."""
    users = {let: [statement_in(let.operation.block, a.op) for a in accesses_to(let.result)] or [let] for let in lets}
    starts, ends, clock = dict[ir.OpView, int](), dict[ir.OpView, int](), count()
    holders = {outer for let in lets for outer in ancestors(let)}

    def visit(op: ir.OpView) -> None:
        starts[op] = next(clock)
        for inner in (inner for block in blocks_of(op) for inner in block) if op in holders else ():
            visit(inner)
        ends[op] = next(clock)

    visit(root)
    return {
        let: Lifetime(min(map(starts.__getitem__, own)), max(map(ends.__getitem__, own))) for let, own in users.items()
    }
