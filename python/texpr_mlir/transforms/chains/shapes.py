"""Choose the tiles of a chain."""

from dataclasses import dataclass, replace

from mlir import ir

from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.rules import mma, wgmma
from texpr_mlir.transforms.chains.anatomy import Chain, Factors, NoChain
from texpr_mlir.transforms.terms.algebra import Term
from texpr_mlir.transforms.tiles.plans import Unit

_STEP = 16  # Of every extent of a tile.
_MAX_EXTENT = 256
_DEPTH = 64  # Of a step, where the whole depth is no tile.
_SCALAR_DEPTH = 32
_WIDTH = 128  # Likewise.
_SCALAR_THREADS = 256
_MMA_WARPS = 4
_OTHER_TILES = ((128, 128), (128, 64), (128, 96), (64, 128), (64, 64), (128, 32), (64, 32))


@dataclass(frozen=True)
class Shape:
    unit: Unit | None  # Of the scores. None for plain multiplies and adds.
    rows: int
    keys: int
    width: int
    threads: int
    depths: dict[int, int]  # For each dimension that a score sums over.
    # With all keys in one tile, the weights serve each tile of sums in turn. Otherwise those are apart in the grid.
    loops_over_width: bool = False


def _whole(extent: Index | None) -> int | None:
    """A tile that takes all of an extent."""
    return max(_STEP, -(-extent // _STEP) * _STEP) if isinstance(extent, int) and extent <= _MAX_EXTENT else None


def unit_for(op: ir.OpView, total: Term, factors: Factors) -> Unit | None:
    dtypes = (factors.left.dtype, factors.right.dtype, total.dtype)
    if factors.left.dtype.bits != 16:
        return None
    return (
        Unit.WGMMA
        if not wgmma.decline_operands(op, *dtypes)
        else None
        if mma.decline_operands(op, *dtypes)
        else Unit.MMA
    )


def choose_shape(chain: Chain, op: ir.OpView, rows: Index) -> Shape:
    """Raises `NoChain` where products of their own would be faster."""
    units = {unit_for(op, *item) for item in (*chain.scores.items(), *chain.sums.items())}
    unit = units.pop() if len(units) == 1 else None
    depths = {d: _whole(chain.extents[d]) for score in chain.scores for d in score.detail.dimensions}
    width = 0 if chain.width is None else _whole(chain.extents[chain.width])
    all_keys = _whole(chain.extents[chain.key])
    if chain.top is None and (unit is None or not chain.sums or not (width or all_keys)):
        raise NoChain("")
    if unit is None:
        steps = {d: min(depth or _SCALAR_DEPTH, _SCALAR_DEPTH) for d, depth in depths.items()}
        return Shape(
            None,
            64,
            64 if chain.factors[0].left.dtype.bits <= 32 else 32,
            64 * (1 + ((width or 65) > 64)),
            _SCALAR_THREADS,
            steps,
        )
    steps = {d: depth or _DEPTH for d, depth in depths.items()}
    if chain.top is None and width is None and all_keys is not None and all_keys * len(steps) <= _MAX_EXTENT:
        shape = Shape(unit, 128, all_keys, _WIDTH, 2 * WARPGROUP_THREADS, dict.fromkeys(steps, _DEPTH), True)
        return shape if unit is Unit.WGMMA else replace(shape, rows=64, width=64, threads=_MMA_WARPS * WARP_THREADS)
    width = _WIDTH if width is None else width
    held = width * len(chain.sums)
    if held > _MAX_EXTENT:
        raise NoChain("its sums do not fit the registers")
    if unit is Unit.MMA:
        is_light = held <= _WIDTH and max(steps.values()) <= _WIDTH
        return Shape(unit, 128 if is_light else 64, 64 if is_light else 32, width, _MMA_WARPS * WARP_THREADS, steps)
    keys = (
        _MAX_EXTENT
        if not held and max(steps.values()) <= _DEPTH
        else 128
        if max(held, *steps.values()) <= _WIDTH
        else 64
    )
    keys = min(max(32, keys // 2 ** (len(steps) - 1).bit_length()), all_keys or keys)
    shape = Shape(unit, 128, keys, width, 2 * WARPGROUP_THREADS, steps)
    return with_few_rows(shape) if isinstance(rows, int) and rows <= 64 else shape


def other_shapes(shape: Shape) -> dict[str, Shape]:
    """What a tuner may take in its place, by rows and keys, the likeliest first."""
    if shape.unit is None or shape.loops_over_width:
        return {}
    others = {}
    for rows, keys in _OTHER_TILES:
        threads = rows // 64 * WARPGROUP_THREADS if shape.unit is Unit.WGMMA else shape.threads
        if (rows, keys) != (shape.rows, shape.keys) and keys <= 2 * shape.keys:
            others[f"{rows}x{keys}"] = replace(shape, rows=rows, keys=keys, threads=threads)
    return others


def with_few_rows(shape: Shape) -> Shape:
    """As few as the unit takes. The time then goes into loading the keys, so short tiles keep more in flight."""
    if shape.unit is Unit.WGMMA:
        return replace(shape, rows=64, keys=min(shape.keys, 64), threads=WARPGROUP_THREADS)
    return replace(shape, rows=64)
