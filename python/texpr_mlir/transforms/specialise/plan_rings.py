"""Decide who loads each tile of a kernel and how far ahead, within the shared memory that there is, and make the rings.

    texpr.seq %k {                          %at = texpr.let shared ring 4
      %at = texpr.let shared                texpr.seq %k {
      at = a[...]                     =>      texpr.produce %at { at = a[...] }
      ct += at * ...                          texpr.consume %at { ct += at * ... }
    }                                       }

The copy engine loads the tiles if it can load all that the innermost loops multiply. A warpgroup is then set apart for
it, if the others can each take their own rows, and results leave through rings too. Otherwise the block's threads load
the tiles of its loops with `cp.async`. Tiles that are in use at the same time go round together.

The innermost loops get the memory that is free. Where that is too little, the results give up their rings, and then the
warpgroups their roles.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.contractions import as_contraction
from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.ops import LetOp, Level, ParOp, SeqOp, source_of
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import Structured, structured_in
from texpr_mlir.dialect.traverse import ancestors, nested, parent_of
from texpr_mlir.targets.emit import resident_blocks
from texpr_mlir.targets.nvvm.shared_memory import SWIZZLE_ALIGNMENT_BYTES, round_up, total_bytes
from texpr_mlir.targets.rules import cp_async
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.targets.tile_trades import mailbox_bytes, trades_in
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import hoist
from texpr_mlir.transforms.explicit.pipeline_loops import make_asked_rings
from texpr_mlir.transforms.specialise.assign_roles import split_by_rows
from texpr_mlir.transforms.specialise.stage_stores import Stage, stages_for
from texpr_mlir.transforms.tiles.feeds import (
    async_fills_of,
    feeds_of,
    feeds_tensor_cores,
    fills_of,
    readers_of,
    revisited_in,
)
from texpr_mlir.transforms.tiles.marks import count_of, tile_kernels
from texpr_mlir.transforms.tiles.rings import make_ring
from texpr_mlir.transforms.tiles.tile_layouts import shared_layout

_MAX_SLOTS = 8
_MAX_THREAD_SLOTS = 4
_LEAST_RING_BYTES = 32 * 1024  # In flight, to hide the latency of the L2 cache.
_SUM_BYTES = 8
_BLOCK_BYTES = 80 * 1024  # With no more, two blocks of four warps share a multiprocessor of an A100.


@dataclass(eq=False)
class _Group:
    loads: list[Structured]
    first: ir.OpView  # The readers, which stand in the loads' block.
    last: ir.OpView

    @property
    def depth(self) -> int:
        return sum(isinstance(outer, SeqOp) for outer in ancestors(self.first))

    @property
    def slot_bytes(self) -> int:
        return sum(_aligned_bytes(source_of(load.output, LetOp)) for load in self.loads)

    @property
    def asked(self) -> int:
        holders = (outer for outer in ancestors(self.first) if isinstance(outer, SeqOp | ParOp))
        return next(filter(None, (count_of(holder, "pipeline") for holder in holders)), 0)


@dataclass(frozen=True)
class _Plan:
    slots: dict[_Group, int]
    stages: Sequence[Stage] = ()
    has_roles: bool = False


def plan_rings(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        if count_of(grid, "pipeline") == 1:
            continue
        if (plan := _with_engine(grid)) is not None:
            set_choice(grid, "engine")
        plan = plan or _with_threads(grid)
        for group, slots in plan.slots.items():
            if hoist([value for load in group.loads for op in nested(load.op) for value in op.operands], group.first):
                make_ring(group.loads, group.first, group.last, slots)
        for stage in plan.stages:
            stage.make(grid)
        if plan.has_roles:
            set_choice(grid, "roles")
    for grid in tile_kernels(function):  # Such as a copy that names the engine, though no product reads its tile.
        make_asked_rings(
            grid, lambda op: (count_of(loop, "pipeline") or None) if isinstance(loop := parent_of(op), SeqOp) else None
        )


def _with_engine(grid: ParOp) -> _Plan | None:
    loads, operands = feeds_of(grid), [fill for fill in fills_of(grid) if feeds_tensor_cores(fill.output)]
    depths = {statement.op: _Group([], statement.op, statement.op).depth for statement in operands}
    innermost = [op for op, depth in depths.items() if depth == max(depths.values())]
    if not loads or not {load.op for load in loads}.issuperset(innermost):
        return None
    groups = _groups(loads)
    split = Declined("a step writes what another has written") if revisited_in(grid) else split_by_rows(grid, loads)
    if isinstance(split, Declined):
        journal.note(grid, f"no warpgroup is set apart to load ahead, because {split.reason}")
    step_bytes = sum(group.slot_bytes for group in groups if group.depth == max(depths.values()))
    tries = [(stages_for(grid), min(max(2, _LEAST_RING_BYTES // step_bytes), _MAX_SLOTS)), ([], 2), ([], 1)]
    for has_roles in dict.fromkeys([not isinstance(split, Declined), False]):
        own = None if isinstance(split, Declined) or not has_roles else split[1]
        for stages, least in tries:
            teams = count_of(grid, "teams") if has_roles else 1
            room_bytes = target_of(grid).shared_bytes_among(resident_blocks(grid)) - sum(
                stage.size_bytes(teams) for stage in stages
            )
            slots = _slots(groups, room_bytes - _other_bytes(grid, groups, own), _MAX_SLOTS, least)
            if slots is not None:
                return _Plan(slots, stages, has_roles)
    return None


def _with_threads(grid: ParOp) -> _Plan:
    """Blocks come and go, and hide each other's first loads, so a small one leaves room for a second if it can."""
    groups = _groups([load for load in async_fills_of(grid) if cp_async.copy_bytes(load)])
    # Each warp's sums of any reduction across the block need room too, and only layouts will settle how much.
    crossing = [s.output.type for s in structured_in(grid) if s.reduced and not as_contraction(s)]
    sums = max((math.prod(type_.shape) for type_ in crossing if type_.has_static_shape), default=0)
    most_bytes = target_of(grid).shared_bytes - sums * (grid.threads // WARP_THREADS) * _SUM_BYTES
    budgets = [_BLOCK_BYTES, most_bytes // 2] * (grid.threads <= WARPGROUP_THREADS)
    for budget in (*budgets, most_bytes) if groups else ():
        if slots := _slots(groups, min(budget, most_bytes) - _other_bytes(grid, groups, None), _MAX_THREAD_SLOTS, 2):
            return _Plan({group: count for group, count in slots.items() if count > 1})
    return _Plan({})


def _aligned_bytes(let: LetOp) -> int:
    size_bytes = total_bytes(let, shared_layout(let))
    return size_bytes if let.result.type.rank == 1 else round_up(size_bytes, SWIZZLE_ALIGNMENT_BYTES)


def _other_bytes(grid: ParOp, groups: Sequence[_Group], split: Sequence[LetOp] | None) -> int:
    """With the mbarriers. Under roles, each team has its own tiles, and each warpgroup those that are not `split`."""
    loaded, teams = {load.output for group in groups for load in group.loads}, count_of(grid, "teams")

    def copies(let: LetOp) -> int:
        return 1 if split is None else teams * (1 if let in split else grid.threads // WARPGROUP_THREADS)

    others = [let for let in nested(grid, LetOp) if let.level is Level.SHARED and let.result not in loaded]
    traded_bytes = sum(map(mailbox_bytes, trades_in(grid)))
    return sum(_aligned_bytes(let) * copies(let) for let in others) + traded_bytes + SWIZZLE_ALIGNMENT_BYTES


def _slots(groups: Sequence[_Group], room_bytes: int, most: int, least: int) -> dict[_Group, int] | None:
    """None if the innermost groups would have fewer than the `least`. What the user asks for is given, fit or not."""
    deepest = max(group.depth for group in groups)
    inner = [group for group in groups if group.depth == deepest]
    for looped in (2, 1):  # In an outer loop, a second slot is worth more than a fourth is in the innermost.
        slots = {group: looped if group.depth else 1 for group in groups if group not in inner}
        free_bytes = room_bytes - sum(group.slot_bytes * count for group, count in slots.items())
        if (count := min(most, free_bytes // sum(group.slot_bytes for group in inner))) > 2:
            break
    asked = {group: group.asked for group in groups if group.asked and (group.depth or group in inner)}
    return None if count < least else slots | dict.fromkeys(inner, count) | asked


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
