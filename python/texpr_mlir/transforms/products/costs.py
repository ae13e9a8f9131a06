"""Estimate the cycles that a product takes under a plan, and choose the few plans that serve most sizes well.

The estimate is written once, in arithmetic that folds. On literal sizes it is a number, and on others it is host code
by which the stub picks a variant. It only has to rank plans: a step takes as long as the slowest of the unit, shared
memory and the L2 cache, tiles run in waves, and nothing is faster than memory, which needs most multiprocessors to keep
it busy, and is slowed by what else passes through the L2 cache.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Generic, TypeVar

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.architectures import WARP_THREADS, Architecture
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.indices import add, cdiv, div, maximum, minimum, mul
from texpr_mlir.dialect.spelling import call
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.products.plans import Plan, Traits
from texpr_mlir.transforms.tiles.units import Unit

Size = TypeVar("Size")

# In cycles, or for each cycle of one multiprocessor, estimated for an H100.
_TENSOR_BYTES = 4096  # Multiply-adds, times the bytes of a factor.
_LANES = 128
_OPERAND_TERMS = 5  # The multiply-adds that take as long as to bring a thread an element of each factor.
_SHARED_BYTES = 136
_L2_BYTES = 52
_MEMORY_BYTES = 1600  # For the whole GPU.
_LOADING_SHARE = 0.9  # Of the multiprocessors, that it takes to keep memory busy.
_UNHIDDEN = 4  # One part in this of the L2 cache's time adds to memory's.
_LAUNCH_CYCLES = 4000
_CLUSTER_CYCLES = 1500  # For its blocks to start together, and to end together.
_CLUSTERED_SHARE = 0.85  # Of the multiprocessors: those that clusters of over two are sure to fill, in groups of 16.
_TRADE_BYTES = 32  # Between the blocks of a cluster.
_STEP_CYCLES = 70
_LOAD_CYCLES = 1000
_RESIDENT_SUMS = 128 * 192  # In all the blocks of a multiprocessor, if each also needs registers for its loads.
_TILE_CYCLES = 400  # To start a tile and to finish it.
_LEAST_STEPS = 4  # In one part of a split depth.
_LONGEST_SAMPLES = 4
_CLEAR_LEAD = 1.05
_LEAST_GAIN = 0.01  # In the geometric mean of the time, for which a variant is worth its build.


@dataclass(frozen=True)
class Problem(Generic[Size]):
    """A kernel of products, once its dimensions have merged."""

    batch: Size
    rows: Size
    columns: Size
    passes: Size  # The iterations of the reduced dimensions that tiles do not span.
    depth: Size
    moved_bytes: Size  # Of the tensors that it reads and writes.
    copied_bytes: Size  # What the copies around it read and write.
    traits: Traits
    copies: int = 0
    factor_ops: tuple[int, int] = (0, 0)  # To compute an element of each.
    address_ops: tuple[int, int] = (0, 0)  # To find and fetch one, where neighbours cannot come together.
    epilogue_ops: int = 0  # With what it costs to store a result that the copy engine cannot take.

    def map(self, convert: Callable[[Size], Any]) -> "Problem[Any]":
        return replace(self, **{name: convert(getattr(self, name)) for name in _SIZES})

    @property
    def sizes(self) -> list[Size]:
        return [getattr(self, name) for name in _SIZES]


_SIZES = ("batch", "rows", "columns", "passes", "depth", "moved_bytes", "copied_bytes")


def product_cycles(terms: Any, factor_bytes: int | None) -> Any:
    """The least that some multiply-adds take: on the tensor cores, or with None on a multiprocessor's lanes."""
    return terms / _LANES if factor_bytes is None else terms * factor_bytes / _TENSOR_BYTES


def _occupancy(plan: Plan) -> int:
    """Blocks whose threads load for them hide each other's loads."""
    return max(1, _RESIDENT_SUMS // (plan.tile.rows * plan.tile.columns)) if plan.shuns_tma else plan.resident


def parts_of(plan: Plan, tiles: Index, steps: Index, passes: Index, target: Architecture) -> Index:
    """Into how many parts the depth is split. It depends on the sizes alone, and so does the order of every sum."""
    if plan.split == 1:
        return plan.split_cluster
    idle = div(most_split_tiles(plan, target), maximum(tiles, 1))
    most = div(steps, _LEAST_STEPS) if indices.is_literal(passes, 1) else steps
    return call(maximum(minimum(minimum(idle, most), plan.split), 1), "parts")


def suits_clusters(problem: Problem[Poly]) -> bool:
    """The size of one that splits is fixed at build, so it is worth a variant only if a factor's shape is too."""
    return problem.depth.constant is not None and (problem.rows.constant, problem.columns.constant) != (None, None)


def tiles_of(plan: Plan, problem: Problem[Index]) -> Index:
    down, across = cdiv(problem.rows, plan.tile.rows * plan.cluster), cdiv(problem.columns, plan.tile.columns)
    return call(indices.product([problem.batch, down, plan.cluster, across]), "tiles")


def most_split_tiles(plan: Plan, target: Architecture) -> int:
    """With more, no multiprocessor is idle, and the sums of the parts would only take up workspace."""
    return target.multiprocessors * _occupancy(plan)


def _step_cycles(plan: Plan, problem: Problem[Any]) -> int:
    tile, traits = plan.tile, problem.traits
    terms = tile.rows * tile.columns * tile.depth * traits.products
    unit = terms * traits.factor_bytes // _TENSOR_BYTES
    sides = tile.rows * tile.depth, tile.columns * tile.depth * traits.products
    base = 1 if plan.engine else 8 if plan.unit is Unit.WGMMA else 3
    each = [
        base + ops + more * (not plan.engine) for ops, more in zip(problem.factor_ops, problem.address_ops, strict=True)
    ]
    loads = (sides[0] * each[0] + sides[1] * each[1]) // _LANES
    if plan.widens:  # One warpgroup computes its factor while the other's product runs, more or less.
        work = sides[plan.transposed] * (problem.factor_ops[plan.transposed] * 2 + 2) // 3 // _LANES
        unit *= 1 if plan.unit is Unit.WGMMA else 2
        return (max(unit, work) + min(unit, work) // 2) * plan.resident + _STEP_CYCLES
    if plan.unit is not Unit.WGMMA:
        return _step_on_warps(plan, traits, terms, sum(sides) * traits.factor_bytes) + loads * (
            not plan.engine or plan.by_threads
        )
    if plan.engine and not plan.by_threads:
        # Each instruction reads its 64 rows of the left tile and all of the right one, and the engine writes both.
        left, right, rows = (*sides[::-1], tile.columns) if plan.transposed else (*sides, tile.rows)
        shared = sum(sides) + left * (1 if plan.transposed else traits.products) + right * rows // 64
        fetched = (sides[0] + sides[1] // plan.cluster) * traits.factor_bytes // _L2_BYTES
        return max(unit, shared * traits.factor_bytes // _SHARED_BYTES, fetched + _STEP_CYCLES)
    return (unit + loads) * _occupancy(plan) + _LOAD_CYCLES


def _step_on_warps(plan: Plan, traits: Traits, terms: int, tile_bytes: int) -> int:
    """Each warp, or each thread, loads the two sides of its own square of sums."""
    depth, warps = plan.tile.depth, plan.threads // WARP_THREADS
    if plan.unit is Unit.MMA:
        shared_bytes = tile_bytes + 2 * math.isqrt(terms * depth * warps) * traits.factor_bytes
        busy = max(2 * terms * traits.factor_bytes // _TENSOR_BYTES, shared_bytes // _SHARED_BYTES)
    else:
        work = terms * (1 if traits.multiplies else 2) + _OPERAND_TERMS * math.isqrt(terms * depth * plan.threads)
        busy = work * max(1, traits.sum_bytes // 4) // _LANES
    return max(busy, tile_bytes // _L2_BYTES) + _STEP_CYCLES


def cycles(plan: Plan, problem: Problem[Index], target: Architecture) -> Index:
    tile = plan.tile
    down, across = cdiv(problem.rows, tile.rows * plan.cluster), cdiv(problem.columns, tile.columns)
    tiles, steps = tiles_of(plan, problem), cdiv(problem.depth, tile.depth)
    parts = parts_of(plan, tiles, steps, problem.passes, target)
    loop = mul(mul(problem.passes, cdiv(steps, parts)), _step_cycles(plan, problem))
    # Transposed sums go straight to memory, element by element.
    finish = _TILE_CYCLES + tile.rows * tile.columns * (problem.epilogue_ops + 2 + 8 * plan.transposed) // _LANES
    room = target.multiprocessors * _occupancy(plan)
    if plan.split_cluster > 1:  # Each block starts afresh, receives a tile's worth of sums, and finishes a part.
        sums_bytes = tile.rows * tile.columns * problem.traits.products * problem.traits.sum_bytes
        finish = _TILE_CYCLES + (finish - _TILE_CYCLES) // plan.split_cluster
        finish += _CLUSTER_CYCLES + sums_bytes // _TRADE_BYTES
        room = int(room * _CLUSTERED_SHARE) if plan.split_cluster > 2 else room
    waves = cdiv(blocks := mul(tiles, parts), room)
    # A team issues at half the rate of two, and the last epilogue has nothing to hide behind.
    total = add(mul(waves, maximum(loop, finish)), 2 * finish) if plan.teams > 1 else mul(waves, add(loop, finish))
    lines = add(mul(problem.rows, across), indices.product([problem.columns, down, problem.traits.products]))
    loaded_bytes = indices.product([problem.batch, problem.passes, problem.depth, problem.traits.factor_bytes, lines])
    memory = call(
        add(_memory_cycles(problem.moved_bytes, loaded_bytes, blocks, target), div(call(total, "busy"), 16)), "memory"
    )
    total = call(maximum(total, memory), "cycles")
    extra_bytes, launches = problem.copied_bytes, problem.copies + (plan.split > 1)
    if plan.split > 1:  # The parts are read again from the L2 cache, so they count once.
        sums = indices.product([parts, problem.batch, problem.rows, problem.columns])
        extra_bytes = add(extra_bytes, mul(sums, problem.traits.sum_bytes * problem.traits.products))
    fixed = launches * _LAUNCH_CYCLES + _CLUSTER_CYCLES * (plan.cluster > 1)
    return call(add(add(total, div(extra_bytes, _MEMORY_BYTES)), fixed), "cycles")


def _memory_cycles(moved_bytes: Index, loaded_bytes: Index, blocks: Index, target: Architecture) -> Index:
    enough = math.ceil(_LOADING_SHARE * target.multiprocessors)
    memory = div(call(mul(div(moved_bytes, _MEMORY_BYTES), enough), "traffic"), maximum(minimum(blocks, enough), 1))
    return add(memory, div(loaded_bytes, _UNHIDDEN * _L2_BYTES * target.multiprocessors))


def select(times: Mapping[Plan, Sequence[int]], always: Sequence[Plan], most: int) -> list[Plan]:
    """One of `always`, then up to `most` others, each the one that gains most over the sampled sizes."""

    def score(chosen: Sequence[Plan]) -> float:
        best = reduce(lambda a, b: list(map(min, a, b)), [list(times[plan]) for plan in chosen])
        return sum(math.log(time + _LAUNCH_CYCLES) for time in best) / len(best)

    chosen = [min(always, key=lambda plan: score([plan]))]
    # Whatever the mean says, the longest products get the plan that is best for them, and so do long epilogues.
    longest = sorted(range(len(times[chosen[0]])), key=times[chosen[0]].__getitem__)[-_LONGEST_SAMPLES:]
    wanted = [min(times, key=lambda plan: sum(times[plan][n] for n in longest)), *_leaders(times)]
    for plan in wanted[:most]:
        chosen += [plan] * (score(chosen) - score([*chosen, plan]) >= (1e-9 if _overlaps(plan) else _LEAST_GAIN))
    while 1 < len(chosen) <= most:
        # A plan that splits also has a kernel to add its parts, so there is one at most of each kind.
        taken = {(other.by_threads, other.transposed) for other in chosen if other.split > 1}
        rest = [plan for plan in times if plan.split == 1 or (plan.by_threads, plan.transposed) not in taken]
        plan = min(rest, key=lambda plan: score([*chosen, plan]))
        if score(chosen) - score([*chosen, plan]) < _LEAST_GAIN:
            break
        chosen.append(plan)
    return chosen


def _overlaps(plan: Plan) -> bool:
    """Whether a multiprocessor works on two tiles at once, which pays at few sizes, but at those that matter."""
    return plan.teams * plan.resident > 1 and plan.split == 1


def _leaders(times: Mapping[Plan, Sequence[int]]) -> list[Plan]:
    """The one of those that leads all others by most at some size, if that is a clear lead."""
    alone = [
        min(each) for each in zip(*(own for plan, own in times.items() if plan.teams * plan.resident == 1), strict=True)
    ]
    leads = {plan: max(map(operator.truediv, alone, own)) for plan, own in times.items() if _overlaps(plan)}
    return [plan for plan in sorted(leads, key=leads.__getitem__, reverse=True)[:1] if leads[plan] >= _CLEAR_LEAD]
