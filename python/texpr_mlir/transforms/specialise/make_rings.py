"""Turn the tiles that a loop loads in each step into a ring, so that the copy engine can fill them ahead.

    texpr.seq %k {                          %at = texpr.let shared ring 4
      %at = texpr.let shared                texpr.seq %k {
      at = a[...]                     =>      texpr.produce %at { at = a[...] }
      ct += at * ...                          texpr.consume %at { ct += at * ... }
    }                                       }

Tiles that are in use at the same time go round together, and each is held from its first reader to its last. The
innermost loops get the memory that is free; a tile that is loaded outside them has one slot.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import Access, accesses_to
from texpr_mlir.base.architectures import WARPGROUP_THREADS
from texpr_mlir.dialect import build
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import ConsumeOp, LetOp, Level, ParOp, ProduceOp, SeqOp, source_of
from texpr_mlir.dialect.scopes import grids, target_of
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import ancestors, is_pure, move, nested, statement_in, users_of
from texpr_mlir.targets.nvvm.shared_memory import SWIZZLE_ALIGNMENT_BYTES, round_up, total_bytes
from texpr_mlir.targets.rules import tma
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before, hoist
from texpr_mlir.transforms.tiles.feeds import feeds_of, plan_of, readers_of
from texpr_mlir.transforms.tiles.tile_layouts import shared_layout

_MAX_SLOTS = 8


@dataclass
class _Group:
    loads: list[Structured]
    first: ir.OpView  # The readers, which stand in the loads' block.
    last: ir.OpView

    @property
    def tiles(self) -> list[LetOp]:
        return [source_of(load.output, LetOp) for load in self.loads]

    @property
    def depth(self) -> int:
        return sum(isinstance(outer, SeqOp) for outer in ancestors(self.first))


def make_rings(function: func.FuncOp) -> None:
    for grid in grids(function):
        make_rings_for(grid, feeds_of(grid), _MAX_SLOTS, target_of(grid).shared_bytes, least_slots=1)


def make_rings_for(grid: ParOp, loads: list[Structured], most_slots: int, most_bytes: int, *, least_slots: int) -> None:
    groups = [group for group in _groups(loads) if _hoist_sources(group)]
    innermost = [group for group in groups if group.depth == max(other.depth for other in groups)]
    tiles = [tile for group in innermost for tile in group.tiles]
    inner_slots = _slots_for(grid, tiles, most_slots, most_bytes) if groups else 0
    for group in groups:
        if (slots := inner_slots if group in innermost else 1) >= least_slots:
            _make_ring(grid, group, slots)


def _groups(loads: list[Structured]) -> list[_Group]:
    groups: list[_Group] = []
    for load in loads:
        readers = readers_of(load)
        group = _Group([load], readers[0], readers[-1])
        for other in [other for other in groups if _overlap(other, group)]:
            groups.remove(other)
            first = other.first if other.first.is_before_in_block(group.first) else group.first
            last = group.last if other.last.is_before_in_block(group.last) else other.last
            group = _Group([*other.loads, *group.loads], first, last)
        groups.append(group)
    return groups


def _overlap(a: _Group, b: _Group) -> bool:
    same_block = a.first.operation.block == b.first.operation.block
    return same_block and not a.last.is_before_in_block(b.first) and not b.last.is_before_in_block(a.first)


def _hoist_sources(group: _Group) -> bool:
    return hoist([value for load in group.loads for op in nested(load.op) for value in op.operands], group.first)


def _slots_for(grid: ParOp, tiles: list[LetOp], most_slots: int, most_bytes: int) -> int:
    """What the plan says, or as many as fit beside the rest of the block's shared memory and its mbarriers."""
    plan, shared = plan_of(grid), [let for let in nested(grid, LetOp) if let.level is Level.SHARED]

    def size_bytes(let: LetOp) -> int:
        """Each team will have its own stage, and each warpgroup its own vectors."""
        own_bytes, is_loaded = total_bytes(let, shared_layout(let)), any(map(_is_load, accesses_to(let.result)))
        if plan is not None and let.result.type.rank == 1:
            return own_bytes * plan.teams * max(1, plan.threads // WARPGROUP_THREADS)
        return round_up(own_bytes, SWIZZLE_ALIGNMENT_BYTES) * (1 if plan is None or is_loaded else plan.teams)

    step_bytes = sum(map(size_bytes, tiles))
    free_bytes = most_bytes - (sum(map(size_bytes, shared)) - step_bytes) - SWIZZLE_ALIGNMENT_BYTES
    return max(1, min((plan and plan.slots) or most_slots, free_bytes // step_bytes))


def _is_load(access: Access) -> bool:
    is_statement = access.writes and isinstance(access.op, GenericOp)
    return is_statement and tma.tensor_loaded(Structured.of(access.op)) is not None


def _make_ring(grid: ParOp, group: _Group, slots: int) -> None:
    rings, block = [load.output for load in group.loads], group.first.operation.block
    for let in reversed(group.tiles):
        let.ring = slots
        let.move_before(grid.body.operations[0])
    with before(group.first):
        produce, consume = build.with_body(ProduceOp(rings)), build.with_body(ConsumeOp(rings))
    move([load.op for load in group.loads], produce.body)
    held = [op for op in block if consume.is_before_in_block(op) and not group.last.is_before_in_block(op)]
    for op in [op for op in held if isinstance(op, LetOp) or is_pure(op)]:
        if not any(isinstance(x, ir.OpResult) and (x.owner.opview in held or x in rings) for x in op.operands):
            op.move_before(produce)
            held.remove(op)
    later = [op for op in block if group.last.is_before_in_block(op) and op.operation.name != "scf.yield"]
    escapes = any(
        statement_in(block, user) in later for op in held for result in op.results for user in users_of(result)
    )
    move([*held, *later] if escapes else held, consume.body)
    journal.note(
        produce, f"{' and '.join(f'`{buffer_name(ring)}`' for ring in rings)} go round a ring of {slots} slots"
    )
