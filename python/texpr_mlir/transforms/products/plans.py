"""The schedule of a product as one plain value, and the values among which the cost model and the tuner choose."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from itertools import chain

from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS, Architecture
from texpr_mlir.transforms.tiles.shapes import TileShape
from texpr_mlir.transforms.tiles.units import Unit

LEAST_TILE = 32


class Packing(StrEnum):
    """What is copied to the workspace if it does not lie as a matrix."""

    NONE = "none"
    FACTORS = "factors"
    ALL = "all"


@dataclass(frozen=True)
class Plan:
    """
    >>> plan = Plan(Unit.WGMMA, TileShape(128, 128, 64), 256, engine=True, split=32)
    >>> str(plan)
    'wgmma 128x128x64 threads=256 engine=1 split=32'
    """

    unit: Unit
    tile: TileShape
    threads: int  # Of those that compute.
    engine: bool = False  # Whether both factors have aligned rows, which the copy engine or `cp.async` loads.
    by_threads: bool = False  # Whether threads load them even so, because they gather or compute one.
    slots: int = 0  # Of the ring. 0 is as many as fit, and 1 is no ring.
    split: int = 1  # The most blocks that share the depth of one tile.
    split_cluster: int = 1  # Blocks of a cluster that do so, and add up their sums themselves.
    cluster: int = 1  # Blocks, one above the other, that share their loads of the right factor.
    teams: int = 1  # Sets of `threads` that take tiles in turn, so that one's epilogue runs beside another's loop.
    packing: Packing = Packing.NONE
    transposed: bool = False  # Whether the sums are held so, which puts a few rows along the instruction's columns.
    widens: bool = False  # Whether one factor is computed in registers, from tiles of narrower matrices.
    resident: int = 1  # Blocks that share a multiprocessor.

    @property
    def shuns_tma(self) -> bool:
        return self.by_threads or self.slots == 1

    def __str__(self) -> str:
        values = {
            field.name: value for field in fields(self)[2:] if (value := getattr(self, field.name)) != field.default
        }
        options = [f"{name}={int(value) if isinstance(value, bool) else value}" for name, value in values.items()]
        return " ".join([self.unit, "{rows}x{columns}x{depth}".format(**vars(self.tile)), *options])


@dataclass(frozen=True)
class Traits:
    """What decides the candidates of a kernel, whatever its sizes."""

    unit: Unit
    factor_bytes: int
    sum_bytes: int
    products: int = 1
    least_columns: int = 0  # Of a tile, which must span a row that the kernel reduces.
    overlaps: bool = True  # Whether the sums may stay on the tensor cores from step to step.
    multiplies: bool = True  # Whether a term is one multiply-add.
    gathers: bool = False  # Whether a factor is gathered or computed.
    block: int | None = None  # The depth of each block whose sum is scaled, if there are such: 0 if it is no literal.
    has_few_rows: bool = False  # At every size.
    narrow_side: int | None = None  # 0 or 1, if the left or the right factor has 16 bits, from narrower matrices.


_MAX_SUMS = 128 * 256  # Two warpgroups with 128 registers of sums in each thread.
_MAX_SPLIT = 128
_LEAST_DEPTH_BYTES = 32
ROW_BYTES = 128  # The depth of a tile is one swizzled row, or a part of one where the whole depth is short.
_ENGINE_TILES = ((128, 256), (256, 128), (128, 192), (128, 128), (256, 64), (128, 64), (64, 128), (64, 64))
_SHALLOW_TILES = ((256, 64), (128, 32))
_SHARED_TILES = ((128, 256), (128, 128))
_SPLIT_TILES = ((128, 128), (64, 128), (128, 64))
_CLUSTER_SPLIT_TILES = ((64, 64), (64, 128), (128, 64), (128, 128))
_CLUSTER_SPLITS = (2, 4, 8)
_FEW_ROWS_TILE = (32, 64)
_SLIM_TILE = (64, 16)  # With few rows and a small matrix, it gives more multiprocessors a part of that to load.
# Along the other factor, along the widened one, and the depth.
_WIDENING_TILES = ((16, 64, 256), (64, 128, 128), (128, 128, 128), (256, 128, 64))
_THREAD_TILES = ((128, 128), (128, 64), (64, 128), (64, 64))
# Rows, columns, the bytes of a tile's depth, and warps.
_MMA_TILES = (
    *((128, 128, 64, 4), (128, 256, 64, 8), (256, 128, 64, 8), (128, 64, 128, 4), (64, 128, 128, 4)),
    *((64, 64, 128, 4), (32, 128, 128, 4), (128, 32, 128, 4), (32, 256, 64, 4)),
)
_SCALAR_TILES = (
    *((128, 256, 64, 8), (128, 128, 64, 8), (128, 64, 64, 4), (64, 128, 64, 4), (64, 64, 64, 4)),
    *((32, 128, 64, 4), (128, 32, 64, 4), (32, 32, 128, 2), (32, 256, 64, 8)),
)
_SUM_REGISTERS = 128  # Of one thread.


def candidates(traits: Traits, target: Architecture) -> list[Plan]:
    """Some plan among them needs neither the copy engine nor the workspace."""
    plans = _on_warpgroups(traits, target) if traits.unit is Unit.WGMMA else _on_warps(traits)
    plans = (plan for plan in chain(plans, _widening(traits)) if plan.tile.columns >= traits.least_columns)
    return list(dict.fromkeys(plans if traits.block is None else _in_blocks(plans, traits)))


def _widening(traits: Traits) -> Iterator[Plan]:
    """The tensor cores take only their left operand from registers, so the sums are transposed if need be."""
    is_right = traits.narrow_side == 1
    for other, own, depth in _WIDENING_TILES if traits.narrow_side is not None and not traits.least_columns else ():
        if other * own * traits.products <= (_MAX_SUMS if traits.unit is Unit.WGMMA else _MAX_SUMS // 4):
            tile = TileShape(*((other, own) if is_right else (own, other)), depth // traits.products)
            plan = Plan(traits.unit, tile, own // 64 * WARPGROUP_THREADS, engine=True, transposed=is_right, widens=True)
            yield (plan := replace(plan, resident=128 // own))  # One warpgroup widens while another multiplies.
            if other < own:  # The addresses of a part take registers too.
                yield replace(plan, tile=replace(tile, depth=min(tile.depth, ROW_BYTES)), split=_MAX_SPLIT)


def _in_blocks(plans: Iterator[Plan], traits: Traits) -> Iterator[Plan]:
    """A block's sums need registers beside the scaled ones, and a step takes no more than one block."""
    for plan in plans:
        tile, step = plan.tile, _LEAST_DEPTH_BYTES // traits.factor_bytes
        depth = min(tile.depth, -(-(traits.block or tile.depth) // step) * step)
        if 2 * tile.rows * tile.columns * traits.products <= _SUM_REGISTERS * plan.threads and tile.columns <= 128:
            # With no ring, the elements of both products' factors pass through registers too.
            is_tight = plan.slots == 1 and traits.products > 1 and not traits.least_columns
            yield replace(plan, tile=replace(tile, depth=depth, columns=tile.columns // (1 + is_tight)))


def _on_warps(traits: Traits) -> Iterator[Plan]:
    """Threads fill the rings. A plan with no guard has the smaller share of sums, as its addresses take more room."""
    is_scalar = traits.unit is Unit.SCALAR
    for rows, columns, depth_bytes, warps in _SCALAR_TILES if is_scalar else _MMA_TILES:
        tile = TileShape(rows, columns, depth_bytes // max(traits.factor_bytes, 4 * is_scalar))
        plan = Plan(traits.unit, tile, warps * WARP_THREADS)
        registers = rows * columns * traits.products * max(1, traits.sum_bytes // 4) // plan.threads
        is_small = registers <= _SUM_REGISTERS // 2
        if registers > _SUM_REGISTERS or not (is_small or (traits.multiplies and traits.overlaps)):
            continue
        splits = (1,) if traits.least_columns or rows * columns > _MAX_SUMS // 2 else (1, _MAX_SPLIT)
        # Threads copy single elements at nearly full speed, so that only their largest tile is worth a guard.
        packings = [Packing.NONE] * (not is_small) if is_scalar else list(Packing)
        for each in (replace(plan, split=split) for split in splits):
            yield from [each] * is_small
            yield from (replace(each, engine=True, packing=packing) for packing in packings)
            yield from [replace(each, engine=True, by_threads=True)] * (is_small and not is_scalar)


def _on_warpgroups(traits: Traits, target: Architecture) -> Iterator[Plan]:
    def plans(shapes: tuple[tuple[int, int], ...], row_bytes: int = ROW_BYTES) -> list[Plan]:
        tiles = [TileShape(rows, columns, row_bytes // traits.factor_bytes) for rows, columns in shapes]
        fitting = [tile for tile in tiles if tile.rows * tile.columns * traits.products <= _MAX_SUMS]
        plans = [Plan(Unit.WGMMA, tile, WARPGROUP_THREADS * min(2, tile.rows // 64)) for tile in fitting]
        return [p for p in plans if p.tile.rows * p.tile.columns * traits.products <= p.threads * _MAX_SUMS // 256]

    splits, wide = ((1,), ((64, 256),)) if traits.least_columns else ((1, _MAX_SPLIT), ())
    by_threads = [replace(plan, split=split) for split in splits for plan in plans(_THREAD_TILES + wide)]
    yield from (replace(plan, slots=1) for plan in by_threads)
    yield from (replace(plan, engine=True, by_threads=True) for plan in by_threads)
    if target.tma is None:
        return
    fed = [*plans(_ENGINE_TILES + wide), *plans(_SHALLOW_TILES, ROW_BYTES // 2)]
    fed += [replace(plan, split=_MAX_SPLIT) for plan in plans(_SPLIT_TILES) if not traits.least_columns]
    fed += [replace(plan, cluster=2) for plan in plans(_SHARED_TILES)]
    if traits.overlaps and traits.products == 1:
        fed.append(replace(plans(((128, 128),))[0], threads=WARPGROUP_THREADS, cluster=2, teams=2))
    if not traits.least_columns and not traits.gathers:
        # Memory sets its pace, and serves long runs best.
        few_rows = TileShape(*_FEW_ROWS_TILE, 2 * ROW_BYTES // traits.factor_bytes)
        fed += [Plan(Unit.WGMMA, few_rows, WARPGROUP_THREADS, split=split, transposed=True) for split in splits]
        fed += plans((_SLIM_TILE,), 2 * ROW_BYTES) * traits.has_few_rows
    yield from (replace(plan, engine=True, packing=packing) for packing in Packing for plan in fed)
    for plan in plans(_CLUSTER_SPLIT_TILES) if not traits.least_columns else ():
        yield from (replace(plan, engine=True, split_cluster=blocks) for blocks in _CLUSTER_SPLITS)
