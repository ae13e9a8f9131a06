"""Turn the tiles that a loop loads in each step into a ring, so that the copy engine can fill them ahead.

texpr.seq %k {                          %at = texpr.let shared ring 4
  %at = texpr.let shared                texpr.seq %k {
  at = a[...]                     =>      texpr.produce %at { at = a[...] }
  ct += at * ...                          texpr.consume %at { ct += at * ... }
}                                       }
"""

from mlir.dialects import func

from texpr_mlir.dialect import build
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import ConsumeOp, LetOp, Level, ParOp, ProduceOp, SeqOp, source_of
from texpr_mlir.dialect.scopes import grids, target_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.traverse import move, nested, users_of
from texpr_mlir.targets.nvvm.shared_memory import SWIZZLE_ALIGNMENT_BYTES, round_up, total_bytes
from texpr_mlir.transforms import journal
from texpr_mlir.transforms.products import feeds_of
from texpr_mlir.transforms.rewriting import before
from texpr_mlir.transforms.tile_layouts import shared_layout

_MAX_SLOTS = 8


def make_rings(function: func.FuncOp) -> None:
    for grid in grids(function):
        loops: dict[SeqOp, list[Structured]] = {}
        for copy in feeds_of(grid):
            loops.setdefault(copy.op.operation.parent.opview, []).append(copy)
        loops = {loop: copies for loop, copies in loops.items() if _come_first(copies)}
        slots = (
            _slots(grid, [source_of(copy.output, LetOp) for copies in loops.values() for copy in copies])
            if loops
            else 0
        )
        for loop, copies in loops.items():
            _make_ring(grid, loop, copies, slots)


def _come_first(copies: list[Structured]) -> bool:
    """Whether the copies can all wait for the last of them: nothing reads a tile before that."""
    return all(user == c.op or copies[-1].op.is_before_in_block(user) for c in copies for user in users_of(c.output))


def _slots(grid: ParOp, tiles: list[LetOp]) -> int:
    """As many as fit beside the rest of the block's shared memory, and a kilobyte for mbarriers."""
    shared = [let for let in nested(grid, LetOp) if let.level is Level.SHARED]
    sizes = {let: round_up(total_bytes(let, shared_layout(let)), SWIZZLE_ALIGNMENT_BYTES) for let in shared}
    step_bytes = sum(sizes[let] for let in tiles)
    free_bytes = target_of(grid).shared_bytes - (sum(sizes.values()) - step_bytes) - SWIZZLE_ALIGNMENT_BYTES
    return max(1, min(_MAX_SLOTS, free_bytes // step_bytes))


def _make_ring(grid: ParOp, loop: SeqOp, copies: list[Structured], slots: int) -> None:
    rings, last = [copy.output for copy in copies], copies[-1].op
    for let in [source_of(ring, LetOp) for ring in reversed(rings)]:
        let.ring = slots
        let.move_before(grid.body.operations[0])
    rest = [op for op in loop.body if last.is_before_in_block(op)]
    with before(last):
        produce, consume = build.with_body(ProduceOp(rings)), build.with_body(ConsumeOp(rings))
    move([copy.op for copy in copies], produce.body)
    move(rest, consume.body)
    journal.note(loop, f"{' and '.join(f'`{buffer_name(ring)}`' for ring in rings)} go round a ring of {slots} slots")
