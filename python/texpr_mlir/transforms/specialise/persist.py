"""Give a grid that the copy engine feeds the blocks that the GPU holds at once, and let each walk over many tiles.

    texpr.par grid (%i, %j) in (%n, %m) {       texpr.par grid (%block) in (%blocks) {
      %at = texpr.let shared ring 4               %at = texpr.let shared ring 4
      ...                                 =>      texpr.seq %tile in %block to %n * %m step %blocks { ... }
    }                                           }

Rings stay outside that loop, so the loads of one tile overlap the end of the tile before. Tiles go down the columns
of a band of rows, band after band, so that those in flight at one time share their operands in the L2 cache.

Where the length of a tile's loops depends on some of its indices, as under a causal mask, those vary slowest in a band,
so the tiles of one wave are about as long as each other. Every other wave is then dealt backwards and every other band
is taken backwards, which evens out whatever work rises or falls along those indices. The last band runs forwards.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.ops import LetOp, MultiprocessorsOp, ParOp, SeqOp
from texpr_mlir.dialect.traverse import move
from texpr_mlir.dialect.types import Index, index_type
from texpr_mlir.targets.emit import resident_blocks
from texpr_mlir.targets.tile_trades import trades_in
from texpr_mlir.transforms.edits.rewriting import before, not_negative, take_body
from texpr_mlir.transforms.terms.tiles import NARROW
from texpr_mlir.transforms.tiles.marks import tile_kernels, uneven_dimensions

_BAND_ROWS = 16
_BAND_WAVES = 4  # The fewest in a band of unequal tiles. With more, their operands would not stay in the L2 cache.


def persist(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        has_rank = grid.cluster == 1 or (len(grid.extents) > 1 and indices.is_literal(grid.extents[-1], grid.cluster))
        if choice_of(grid, "engine") and grid.extents and has_rank and not trades_in(grid):
            _persist(grid)


def _persist(grid: ParOp) -> None:
    facts, uneven = Facts(grid), uneven_dimensions(grid)
    with before(grid):
        # The blocks of a cluster, which are the last dimension, walk together.
        together = grid.cluster if grid.cluster > 1 else None
        extents = [not_negative(extent, facts) for extent in grid.extents[: -1 if together else None]]
        # If the guards say as much, this changes nothing, and the tiles are counted in 32 bits.
        is_guarded = facts.most_of_product(extents) <= NARROW
        counts = [indices.product(extents[first:]) for first in range(len(extents))]
        counts = [not_negative(indices.minimum(n, NARROW) if is_guarded else n, facts) for n in counts]
        room = indices.mul(MultiprocessorsOp(index_type()).result, resident_blocks(grid))
        walkers = indices.minimum(counts[0], indices.maximum(indices.div(room, together), 1) if together else room)
        par = build.par_like(grid, [indices.mul(walkers, grid.cluster)], ["block"])
        move([op for op in grid.body if isinstance(op, LetOp) and op.ring], par.body)
        with ir.InsertionPoint(par.body):
            rank = [indices.rem(par.indices[0], together)] if together else []
            loop = build.seq(indices.div(par.indices[0], grid.cluster), counts[0], walkers, "tile")
        with ir.InsertionPoint(loop.body):
            if uneven and not together:
                point = _balanced(_to_and_fro(loop, par.indices[0]), walkers, extents, uneven, counts[0], loop)
            else:
                point = _point(loop.index, extents, counts, _BAND_ROWS // grid.cluster)
            # The clamps change nothing, but what could be proved of the old indices can then be of the new.
            point = [
                indices.minimum(not_negative(index, facts), indices.sub(extent, 1))
                for index, extent in zip(point, extents, strict=True)
            ]
    take_body(grid, loop.body, [*point, *rank])


def _backwards_if_odd(number: Index, index: Index, extent: Index) -> Index:
    return indices.add(
        index, indices.mul(indices.rem(number, 2), indices.sub(indices.sub(extent, 1), indices.mul(index, 2)))
    )


def _to_and_fro(loop: SeqOp, block: Index) -> Index:
    """The last wave, which alone may not be full, is dealt forwards."""
    _, tiles, walkers = loop.bounds
    first = indices.sub(loop.index, block)
    later_waves = indices.div(indices.maximum(indices.sub(indices.sub(tiles, 1), first), 0), walkers)
    return indices.add(first, _backwards_if_odd(later_waves, block, walkers))


def _balanced(
    tile: Index, walkers: Index, extents: list[Index], uneven: list[int], count: Index, loop: SeqOp
) -> list[Index]:
    """A band has a few rows, each of which is one index of all the even dimensions."""
    even, high = [d for d in range(len(extents)) if d not in uneven], Facts(loop).interval(count).high

    def bounded(index: Index, least: int = 0) -> Index:
        """It changes nothing, but keeps the divisions as narrow as the count of tiles."""
        return indices.maximum(indices.minimum(index, high) if high <= NARROW else index, least)

    with before(loop):
        rows, length = (bounded(indices.product(extents[d] for d in own), 1) for own in (even, uneven))
        bands = indices.maximum(
            indices.div(rows, bounded(indices.cdiv(indices.mul(walkers, _BAND_WAVES), length), 1)), 1
        )
        band_rows = bounded(indices.cdiv(rows, bands), 1)
        band_tiles, last = bounded(indices.mul(band_rows, length), 1), indices.div(indices.sub(rows, 1), band_rows)
    tile = bounded(tile)
    band, within = indices.div(tile, band_tiles), indices.rem(tile, band_tiles)
    top = indices.mul(band, band_rows)
    height = indices.maximum(indices.minimum(indices.sub(rows, top), band_rows), 1)
    place = _backwards_if_odd(indices.add(last, band), indices.div(within, height), length)
    point = {}
    for own, number in ((even, bounded(indices.add(top, indices.rem(within, height)))), (uneven, bounded(place))):
        for dimension in reversed(own[1:]):
            point[dimension], number = indices.rem(number, extents[dimension]), indices.div(number, extents[dimension])
        point |= dict.fromkeys(own[:1], number)
    return [point[dimension] for dimension in range(len(extents))]


def _point(tile: Index, extents: list[Index], counts: list[Index], band_rows: int) -> list[Index]:
    """`counts` has the products of the extents, from each one on."""
    if len(extents) == 1:
        return [tile]
    if len(extents) > 2:
        return [indices.div(tile, counts[1]), *_point(indices.rem(tile, counts[1]), extents[1:], counts[1:], band_rows)]
    rows, columns = extents
    band_tiles = indices.mul(columns, band_rows)
    top, within = indices.mul(indices.div(tile, band_tiles), band_rows), indices.rem(tile, band_tiles)
    # The last band may be lower.
    height = indices.maximum(indices.minimum(indices.sub(rows, top), band_rows), 1)
    return [indices.add(top, indices.rem(within, height)), indices.div(within, height)]
