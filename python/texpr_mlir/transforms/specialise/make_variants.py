"""Copy a tile kernel that aligned tensors would serve better, and guard the copy with what its loads need.

                                  scf.if aligned(16, a) && K % 8 == 0 && K >= 1 && ... {
    texpr.par grid ... { }   =>     texpr.par grid ... { }
                                  } else { texpr.par grid ... { } }

The two are alike. Later passes find that the guard lets them do more with the first.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import is_multiple
from texpr_mlir.analysis.placement import placement_of
from texpr_mlir.base.architectures import CopyEngine
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import Kind, ParOp
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.targets.rules import cp_async, tma
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before, variant_of
from texpr_mlir.transforms.products.padding import row_multiple
from texpr_mlir.transforms.tiles.feeds import as_feed, async_fills_of, loads_of, results_of, stores_of
from texpr_mlir.transforms.tiles.marks import count_of, tile_kernels


def make_variants(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        if count_of(grid, "variants") == 1 or count_of(grid, "pipeline") == 1:
            continue
        engine, feeds = target_of(grid).tma, []
        for copy in loads_of(grid):
            if declined := as_feed(copy, grid):
                journal.note(copy.op, f"`{buffer_name(copy.output)}` is not loaded ahead: {declined.reason}")
            else:
                feeds.append(tma.tensor_loaded(copy))
        stored = [root_of(store.output) for store in stores_of(grid)] if feeds else []
        lacking = [root for root in (*feeds, *stored) if tma.decline_facts(root, grid)]
        narrow = [load for load in async_fills_of(grid) if cp_async.copy_bytes(load) < VECTOR_BYTES]
        sources = [source for load in narrow if (source := cp_async.source_of_fill(load)) and _could_align(source)]
        results = [
            result.output for result in results_of(grid) if sources and _could_align(cp_async.Source(result.output))
        ]
        if lacking or sources:
            roots = dict.fromkeys([*feeds, *stored, *(root_of(x) for x in (*(s.buffer for s in sources), *results))])
            with before(grid):
                few = _few_tiles(grid, engine) if engine and feeds else []
                variant_of(grid, [*tma.build_conditions(list(roots), engine or CopyEngine()), *few])


def _could_align(source: cp_async.Source) -> bool:
    placement, multiple = placement_of(source.buffer), row_multiple(source.buffer)
    if placement.axes[-1:] != (placement.root.type.rank - 1,) or not is_multiple(placement.starts[-1], multiple):
        return False
    lengths = extents_of(placement.root)[-1], extents_of(source.buffer)[-1]
    return all(length % multiple == 0 for length in lengths if isinstance(length, int))


def _few_tiles(grid: ParOp, engine: CopyEngine) -> list[ir.Value]:
    """With these, tiles are counted in 32 bits."""
    counts = [indices.product(grid.extents[first:]) for first in range(len(grid.extents) - 1)][:1]
    return [build.elemwise(Kind.LE, count, engine.max_extent) for count in counts if not isinstance(count, int)]
