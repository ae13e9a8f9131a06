"""Choose the tiles of a chain."""

import math
from dataclasses import replace

from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.transforms.products.chains import Chain
from texpr_mlir.transforms.products.factors import product_of
from texpr_mlir.transforms.products.regions import Unfit
from texpr_mlir.transforms.products.tiler import Schedule
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in, totals_in
from texpr_mlir.transforms.tiles.units import Unit

_STEP_BYTES = 32  # Of every extent of a tile of 16 bits.
_MAX_EXTENT = 256
_DEPTH_BYTES = 128  # Of a step, where the whole depth is no tile.
_SCALAR_DEPTH = 32
_WIDTH = 128  # Likewise.
_SCALAR_THREADS = 256
_MMA_WARPS = 4
_DEEP_STEP, _MAX_SPANNED = 64, 640  # Of a depth or a width beyond `_MAX_EXTENT` that is in one tile.
_SPANNING_ROWS, _SPANNING_KEYS = 16, 32
_KEPT_SHARE = 0.64  # Of shared memory, for the rows' factors. The rest holds a tile of values and six of keys.
_MAX_BURDEN = 3  # Beside the widest tile of scores.
_LEAST_PAGE = 64  # Shorter ones are gathered.
# The depth that takes as long to multiply as to store a score and load it again: on the tensor cores, and without.
_REPEATED_DEPTH, _REPEATED_SCALAR_DEPTH = 1024, 64
_OTHER_TILES = ((128, 128), (128, 64), (128, 96), (64, 128), (64, 64), (128, 32), (64, 32))


def _whole(chain: Chain, dimension: int, size_bytes: int = 2) -> int | None:
    """A tile that takes all of an extent."""
    extent, step = chain.region.extents[dimension], _STEP_BYTES // min(2, size_bytes)
    return max(step, -(-extent // step) * step) if isinstance(extent, int) and extent <= _MAX_EXTENT else None


def choose_schedule(chain: Chain) -> Schedule:
    """Raises `Unfit` where products of their own would be faster."""
    region = chain.region
    products = [product_of(region.terms, total) for total in chain.products]
    if not (found := list(filter(None, products))) or len(found) < len(products):
        raise Unfit("its first reduction is no product of two matrices")
    units, size_bytes = {product.unit(region.op) for product in found}, found[0].factors.left.dtype.size_bytes
    are_halves = all(product.factors.left.dtype.bits == 16 for product in found[len(chain.scores) :])
    unit = units.pop() if len(units) == 1 and are_halves and (size_bytes <= 2 or not chain.sums) else Unit.SCALAR
    depths = {product.depth: _whole(chain, product.depth, size_bytes) for product in found[: len(chain.scores)]}
    known, all_keys = {d: _whole(chain, d) for d in chain.widths}, _whole(chain, chain.key)
    most_depth = _REPEATED_SCALAR_DEPTH if size_bytes > 2 else _REPEATED_DEPTH
    blocks = {d for score in chain.scores if score not in chain.products for d in score.detail.dimensions}
    highs = {d: region.facts.interval(region.extents[d]).high for d in (*depths, *blocks)}
    if (chain.passes - 1) * sum(highs[d] for d in depths) * math.prod(highs[d] for d in blocks) > most_depth:
        raise Unfit("a reduction must wait for an earlier one to end, and the product may be too deep to repeat")
    is_wide = None in known.values()
    if chain.sums and not chain.weights and (unit is Unit.SCALAR or (is_wide and not all_keys)):
        raise Unfit("")
    if len(known) > 1 and (is_wide or unit is Unit.SCALAR):
        raise Unfit("its products have different widths, which are no literals up to 256 on the tensor cores")
    if unit is Unit.SCALAR:
        steps = {d: min(depth or _SCALAR_DEPTH, _SCALAR_DEPTH) for d, depth in depths.items()}
        widths = {d: 64 * (1 + ((width or 65) > 64)) for d, width in known.items()}
        return _schedule(chain, unit, (64, 64 if size_bytes <= 4 else 32), widths, steps)
    steps = {
        d: depth if depth and depth * size_bytes <= 2 * _MAX_EXTENT else _DEPTH_BYTES // size_bytes
        for d, depth in depths.items()
    }
    is_large = unit is Unit.WGMMA
    if is_wide and not chain.weights and all_keys and all_keys * len(chain.scores) <= _MAX_EXTENT:
        # With all keys in one tile, the weights serve each tile of sums in turn.
        tile, width = (128 if is_large else 64, all_keys), _WIDTH if is_large else 64
        own = _schedule(chain, unit, tile, dict.fromkeys(known, width), dict.fromkeys(steps, _DEPTH_BYTES // 2))
        return replace(own, grid=(*chain.batch, chain.row), whole=own.whole | {chain.key})
    is_known = all(isinstance(region.extents[d], int) for d in known) and len(chain.sums) == 1
    sizes = {d: n for d in (*depths, *known) if isinstance(n := region.extents[d], int) and n % _DEEP_STEP == 0}
    is_literal, rows = len(sizes) == len(depths) + len(known) and size_bytes == 2, region.extents[chain.row]
    if is_wide and is_known and is_literal and (spanning := _spanning(chain, sizes, is_large)):
        return spanning
    widths = {d: width or (_MAX_EXTENT if is_known else _WIDTH) for d, width in known.items()}
    held = sum(widths[d] for total in chain.sums for d in widths if d in total.dimensions)
    if held > _MAX_EXTENT:
        raise Unfit("its sums do not fit the registers")
    deepest = max(steps.values()) * size_bytes // 2
    halvings = (max(len(totals_in(chain.scores)), len(chain.weights)) - 1).bit_length()
    is_light = max(held, deepest) <= _WIDTH
    if not is_large:
        is_tight = not is_light or halvings > 0 or (bool(held) and not chain.scores[0].dtype.is_float)
        return _schedule(chain, unit, (128 >> is_tight, 64 if is_light else 32), widths, steps)
    is_bare = (
        not held and deepest <= 64 and size_bytes == 2 and len(chain.weights) == 1 and _burden(chain) <= _MAX_BURDEN
    )
    keys = _MAX_EXTENT if is_bare else 128 if is_light else 64
    keys = min(max(32, keys >> halvings), all_keys or keys)
    pages = [divisor.detail for divisor in _divisors(chain)]
    keys = math.gcd(keys, *pages) if pages and math.gcd(keys, *pages) >= _LEAST_PAGE else keys
    schedule = _schedule(chain, unit, (128, keys), widths, steps)
    if (
        is_literal
        and 128 * size_bytes * sum(sizes[d] for d in depths) <= _KEPT_SHARE * target_of(region.op).shared_bytes
    ):
        schedule = replace(schedule, kept=frozenset(depths) - schedule.whole)
    return with_few_rows(chain, schedule) if isinstance(rows, int) and rows <= 64 else schedule


def _spanning(chain: Chain, sizes: dict[int, int], has_wgmma: bool) -> Schedule | None:
    """Few rows span a wide result. Each warp takes some keys and then some columns, so each score is computed once."""
    rows, lengths = chain.region.facts.interval(chain.region.extents[chain.row]).high, dict[object, int]()
    for read in reads_in(chain.operands):
        if chain.key in read.dimensions:  # The values may be a part of the keys.
            lengths[read.root] = max(lengths.get(read.root, 0), *(sizes.get(d, 0) for d in read.dimensions))
    tile = _SPANNING_ROWS * (1 + (has_wgmma and rows > _SPANNING_ROWS))
    needed_bytes = 2 * (tile + 2 * _SPANNING_KEYS) * sum(lengths.values())
    if rows > (tile if has_wgmma else _WIDTH) or max(sizes.values()) > _MAX_SPANNED:
        return None
    widths = {dimension: sizes[dimension] for dimension in chain.widths}
    own = replace(_schedule(chain, Unit.MMA, (tile, _SPANNING_KEYS), widths, sizes), threads=tile // 4 * WARP_THREADS)
    return own if needed_bytes <= target_of(chain.region.op).shared_bytes else None


def _burden(chain: Chain) -> int:
    """The totals over the keys, and the tensors that they read along those: each takes registers beside the scores."""
    terms = below([total.operands[0] for total in chain.totals], lambda term: term not in chain.scores)
    return len(chain.totals) + sum(term.kind is Form.READ and chain.key in term.dimensions for term in terms)


def _divisors(chain: Chain) -> list[Term]:
    """The literals by which the subscripts of the factors divide the key, as they do to find its page."""
    index, quotients = chain.region.terms.index(chain.key), (t for t in below(chain.operands) if t.kind is Kind.DIV)
    return [t.operands[1] for t in quotients if t.operands[0] is index and t.operands[1].number]


def _schedule(
    chain: Chain, unit: Unit, tile: tuple[int, int], widths: dict[int, int], depths: dict[int, int]
) -> Schedule:
    region = chain.region
    whole = {d for d, n in (depths | widths).items() if region.facts.interval(region.extents[d]).high <= n}
    threads = {Unit.WGMMA: tile[0] // 64 * WARPGROUP_THREADS, Unit.MMA: _MMA_WARPS * WARP_THREADS}
    return Schedule(
        (*chain.batch, *(d for d in widths if d not in whole), chain.row),
        {chain.row: tile[0], chain.key: tile[1], **widths, **depths},
        frozenset(whole),
        {chain.row: "row", chain.key: "key"} | dict.fromkeys(widths, "column") | dict.fromkeys(depths, "k"),
        unit,
        threads.get(unit, _SCALAR_THREADS),
    )


def _with_tile(chain: Chain, schedule: Schedule, rows: int, keys: int) -> Schedule:
    threads = rows // 64 * WARPGROUP_THREADS if schedule.unit is Unit.WGMMA else schedule.threads
    return replace(schedule, lengths={**schedule.lengths, chain.row: rows, chain.key: keys}, threads=threads)


def other_schedules(chain: Chain, schedule: Schedule) -> dict[str, Schedule]:
    """What a tuner may take in its place, by rows and keys, the likeliest first."""
    own = schedule.lengths[chain.row], schedule.lengths[chain.key]
    if schedule.unit is Unit.SCALAR or chain.key in schedule.whole or own[0] <= 2 * _SPANNING_ROWS:
        return {}
    tiles = [tile for tile in _OTHER_TILES if tile != own and tile[1] <= 2 * own[1]]
    return {f"{rows}x{keys}": _with_tile(chain, schedule, rows, keys) for rows, keys in tiles}


def with_few_rows(chain: Chain, schedule: Schedule) -> Schedule:
    """As few as the unit takes. The time then goes into loading the keys, so short tiles keep more in flight."""
    keys = schedule.lengths[chain.key]
    return _with_tile(
        chain, schedule, min(64, schedule.lengths[chain.row]), min(keys, 64) if schedule.unit is Unit.WGMMA else keys
    )
