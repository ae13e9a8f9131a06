"""Narrow a product's plans, or a chain's schedules, to those that `@tile` and `@pipeline` ask for."""

from collections.abc import Sequence
from dataclasses import replace

from texpr_mlir.base.architectures import WARPGROUP_THREADS, CopyEngine
from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.dialect.hints import hint_of
from texpr_mlir.dialect.ops import KernelOp
from texpr_mlir.dialect.places import error_at, place_at
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.transforms.products.chain_shapes import other_schedules
from texpr_mlir.transforms.products.chains import Chain
from texpr_mlir.transforms.products.factors import product_of
from texpr_mlir.transforms.products.plans import LEAST_TILE, Plan, Traits
from texpr_mlir.transforms.products.tiler import Schedule
from texpr_mlir.transforms.tiles.shapes import TileShape
from texpr_mlir.transforms.tiles.units import Unit

_DEPTHS_BYTES = (32, 64, 128, 256)
_MAX_SUM_BYTES = 512  # In one thread.
_WGMMA_ROWS = 64
_STAGE_BYTES = 34 * 1024  # What the result takes of shared memory on its way out.


def as_asked(plans: list[Plan], kernel: KernelOp, traits: Traits) -> list[Plan]:
    for product in (statement.op for statement in structured_in(kernel) if statement.reduced):
        if (tile := hint_of(product, "tile")) is not None:
            if (problem := _problem_with(tile, traits)) is not None:
                raise error_at(product, f"this product cannot take tiles of {list(tile)}", problem)
            plans = _with_tile(plans, TileShape(*tile), traits)
        if slots := hint_of(product, "pipeline"):
            room_bytes = target_of(kernel).shared_bytes - _STAGE_BYTES
            fitting = [plan for plan in plans if slots * _step_bytes(plan, traits) <= room_bytes]
            plans = fitting if any(not plan.engine and plan.split == 1 for plan in fitting) else plans
            plans = [plan if plan.slots == 1 else replace(plan, slots=slots) for plan in plans]
    return list(dict.fromkeys(plans))


def chain_as_asked(chain: Chain, schedule: Schedule) -> Schedule | None:
    """None if none of its products has a `@tile`."""
    if not (marked := [total for total in chain.products if "tile" in total.origin.hints]):
        return None
    schedules = [schedule, *other_schedules(chain, schedule).values()]
    for total in marked:
        product, asked = product_of(chain.region.terms, total), total.origin.hints["tile"].choice
        assert product is not None
        across = next(dimension for dimension in (product.row, product.column) if dimension != chain.row)
        tiles = [tuple(own.lengths.get(d, 1) for d in (chain.row, across, product.depth)) for own in schedules]
        if asked not in tiles:
            note = f"in a kernel that never stores the scores, it takes {', '.join(str(list(t)) for t in tiles)}"
            message = f"this product cannot take tiles of {list(asked)}"
            raise CompileError(Diagnostic(message, place_at(total.origin.location), (note,)))
        schedules = [own for own, tile in zip(schedules, tiles, strict=True) if tile == asked]
    return schedules[0]


def _step_bytes(plan: Plan, traits: Traits) -> int:
    return (plan.tile.rows + plan.tile.columns * traits.products) * plan.tile.depth * traits.factor_bytes


def _threads_for(tile: TileShape, traits: Traits) -> int:
    if traits.unit is Unit.WGMMA:
        return WARPGROUP_THREADS * min(2, tile.rows // _WGMMA_ROWS)
    return 256 if tile.rows * tile.columns * traits.products > 64 * 128 else 128


def _problem_with(extents: Sequence[int], traits: Traits) -> str | None:
    if len(extents) != 3:
        return "`@tile` takes rows, columns and a depth"
    tile, largest = TileShape(*extents), CopyEngine.max_box_extent
    least_rows = _WGMMA_ROWS if traits.unit is Unit.WGMMA else LEAST_TILE
    if tile.rows.bit_count() != 1 or not least_rows <= tile.rows <= largest:
        return f"its rows are a power of two from {least_rows} to {largest}"
    if tile.columns not in range(LEAST_TILE, largest + 1, LEAST_TILE) or tile.columns < traits.least_columns:
        return f"its columns are a multiple of {LEAST_TILE} up to {largest}, and span any row that is reduced"
    if tile.depth * traits.factor_bytes not in _DEPTHS_BYTES:
        return f"its depth is one of {', '.join(str(each // traits.factor_bytes) for each in _DEPTHS_BYTES)}"
    sum_bytes = tile.rows * tile.columns * traits.products * max(traits.sum_bytes, 4)
    return "the sums do not fit the registers" if sum_bytes > _MAX_SUM_BYTES * _threads_for(tile, traits) else None


def _with_tile(plans: list[Plan], tile: TileShape, traits: Traits) -> list[Plan]:
    own = [replace(plan, tile=tile) for plan in plans if replace(plan.tile, depth=tile.depth) == tile]
    threads = _threads_for(tile, traits)
    return own + [
        replace(plan, tile=tile, threads=threads)
        for plan in plans
        if plan.cluster == plan.split_cluster == plan.teams == 1 and not plan.transposed
    ]
