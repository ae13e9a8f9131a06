"""Copy a kernel that the copy engine could feed, and guard the copy with what the engine needs.

                                  scf.if aligned(16, a) && K % 8 == 0 && K >= 1 && ... {
    texpr.par grid ... { }   =>     texpr.par grid ... { }
                                  } else { texpr.par grid ... { } }

The two are alike. Later passes find that the guard lets them do more with the first.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import Kind, ParOp
from texpr_mlir.dialect.scopes import grids, target_of
from texpr_mlir.targets.rules import tma
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before, variant_of
from texpr_mlir.transforms.tiles.feeds import as_feed, loads_of, plan_of, stores_of


def make_variants(function: func.FuncOp) -> None:
    for grid in grids(function):
        if (plan := plan_of(grid)) is not None and plan.shuns_tma:
            continue
        engine, feeds = target_of(grid).tma, []
        for copy in loads_of(grid):
            if declined := as_feed(copy, grid):
                journal.note(copy.op, f"`{buffer_name(copy.output)}` is not loaded ahead: {declined.reason}")
            else:
                feeds.append(tma.tensor_loaded(copy))
        if engine is None or not feeds or (plan is not None and plan.engine):  # That has its guards already.
            continue
        roots = dict.fromkeys([*feeds, *(root_of(store.output) for store in stores_of(grid))])
        if not any(tma.decline_facts(root, grid) for root in roots):
            continue
        with before(grid):
            conditions = [*tma.build_conditions(list(roots), engine), *_few_tiles(grid, engine)]
            variant_of(grid, conditions)


def _few_tiles(grid: ParOp, engine: CopyEngine) -> list[ir.Value]:
    """With these, tiles are counted in 32 bits."""
    counts = [indices.product(grid.extents[first:]) for first in range(len(grid.extents) - 1)]
    return [build.elemwise(Kind.LE, count, engine.max_extent) for count in counts if not isinstance(count, int)]
