"""Give a grid with rings one block for each multiprocessor, and let each block walk over many tiles.

    texpr.par grid (%i, %j) in (%n, %m) {       texpr.par grid (%block) in (%blocks) {
      %at = texpr.let shared ring 4               %at = texpr.let shared ring 4
      ...                                 =>      texpr.seq %tile in %block to %n * %m step %blocks { ... }
    }                                           }

Rings stay outside that loop, so the loads of one tile overlap the end of the tile before. Tiles go down the columns
of a band of rows, band after band, so that those in flight at one time share their operands in the L2 cache.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import LetOp, MultiprocessorsOp, ParOp, ProduceOp, Scope
from texpr_mlir.dialect.scopes import grids, target_of
from texpr_mlir.dialect.traverse import move, nested
from texpr_mlir.dialect.types import Index, index_type
from texpr_mlir.targets.plans import MAX_PLANNED_TILES
from texpr_mlir.transforms.products import plan_of
from texpr_mlir.transforms.rewriting import before, not_negative, take_body

_BAND_ROWS = 16


def persist(function: func.FuncOp) -> None:
    for grid in grids(function):
        sources = slice_of(grid.operands, lambda _: False)
        scheduled = any(isinstance(op, MultiprocessorsOp) for op in sources) or any(
            par.scope is Scope.WARPGROUP for par in nested(grid, ParOp)
        )
        has_rank = grid.cluster == 1 or (len(grid.extents) > 1 and indices.is_literal(grid.extents[-1], grid.cluster))
        if target_of(grid).tma and nested(grid, ProduceOp) and grid.extents and has_rank and not scheduled:
            _persist(grid)


def _persist(grid: ParOp) -> None:
    facts = Facts(grid)
    with before(grid):
        # The blocks of a cluster, which are the last dimension, walk together.
        together = grid.cluster if grid.cluster > 1 else None
        extents = [not_negative(extent, facts) for extent in grid.extents[: -1 if together else None]]
        # The guard of such a plan says as much, and with this the tiles are counted in 32 bits.
        is_guarded = (plan := plan_of(grid)) is not None and plan.engine
        counts = [indices.product(extents[first:]) for first in range(len(extents))]
        counts = [indices.minimum(count, MAX_PLANNED_TILES) for count in counts] if is_guarded else counts
        room = MultiprocessorsOp(index_type()).result
        walkers = indices.minimum(counts[0], indices.maximum(indices.div(room, together), 1) if together else room)
        par = build.par_like(grid, [indices.mul(walkers, grid.cluster)], ["block"])
        move([op for op in grid.body if isinstance(op, LetOp) and op.ring], par.body)
        with ir.InsertionPoint(par.body):
            rank = [indices.rem(par.indices[0], together)] if together else []
            loop = build.seq(indices.div(par.indices[0], grid.cluster), counts[0], walkers, "tile")
        with ir.InsertionPoint(loop.body):
            # The clamps change nothing, but what could be proved of the old indices can then be of the new.
            point = [
                indices.minimum(not_negative(index, facts), indices.sub(extent, 1))
                for index, extent in zip(
                    _point(loop.index, extents, counts, _BAND_ROWS // grid.cluster), extents, strict=True
                )
            ]
    take_body(grid, loop.body, [*point, *rank])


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
