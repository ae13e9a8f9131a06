"""The passes from a checked program to a scheduled one."""

from texpr_mlir.pipelines.driver import Pass
from texpr_mlir.transforms.explicit.join_epilogues import join_epilogues
from texpr_mlir.transforms.explicit.pipeline_loops import pipeline_loops
from texpr_mlir.transforms.group.fuse import fuse
from texpr_mlir.transforms.group.fuse_chains import fuse_chains
from texpr_mlir.transforms.group.fuse_products import fuse_products
from texpr_mlir.transforms.group.inline_maps import inline_maps
from texpr_mlir.transforms.group.merge_accumulators import merge_accumulators
from texpr_mlir.transforms.group.raise_loops import raise_loops
from texpr_mlir.transforms.group.raise_totals import raise_totals
from texpr_mlir.transforms.group.repeat_totals import repeat_totals
from texpr_mlir.transforms.group.split_placed_writes import split_placed_writes
from texpr_mlir.transforms.normalise.drop_dead_fills import drop_dead_fills
from texpr_mlir.transforms.normalise.expand_fills import expand_fills
from texpr_mlir.transforms.normalise.interchange_loops import interchange_loops
from texpr_mlir.transforms.normalise.isolate_serial_code import isolate_serial_code
from texpr_mlir.transforms.normalise.merge_loops import merge_loops
from texpr_mlir.transforms.normalise.order_reductions import order_reductions
from texpr_mlir.transforms.normalise.parallelise import parallelise
from texpr_mlir.transforms.normalise.sink_lets import sink_lets
from texpr_mlir.transforms.normalise.split_reductions import split_reductions
from texpr_mlir.transforms.normalise.spread_scans import spread_scans
from texpr_mlir.transforms.normalise.unroll_windows import unroll_windows
from texpr_mlir.transforms.normalise.weave_loops import weave_loops
from texpr_mlir.transforms.schedule.bind_scopes import bind_scopes
from texpr_mlir.transforms.schedule.expand_to_loops import expand_to_loops
from texpr_mlir.transforms.schedule.fold_windows import fold_windows
from texpr_mlir.transforms.schedule.give_blocks_to_reductions import give_blocks_to_reductions
from texpr_mlir.transforms.schedule.narrow_indices import narrow_indices
from texpr_mlir.transforms.schedule.place_buffers import place_buffers
from texpr_mlir.transforms.schedule.plan_products import plan_products
from texpr_mlir.transforms.schedule.privatise_scatters import privatise_scatters
from texpr_mlir.transforms.schedule.promote import promote
from texpr_mlir.transforms.schedule.share_reductions import share_reductions
from texpr_mlir.transforms.schedule.spread_reductions import spread_reductions
from texpr_mlir.transforms.schedule.tile import tile
from texpr_mlir.transforms.schedule.tile_chains import tile_chains
from texpr_mlir.transforms.schedule.tile_maps import tile_maps
from texpr_mlir.transforms.schedule.tile_reductions import tile_reductions
from texpr_mlir.transforms.schedule.tile_stencils import tile_stencils
from texpr_mlir.transforms.schedule.tile_transposes import tile_transposes
from texpr_mlir.transforms.schedule.write_in_place import write_in_place
from texpr_mlir.transforms.specialise.assign_roles import assign_roles
from texpr_mlir.transforms.specialise.coalesce_stores import coalesce_stores
from texpr_mlir.transforms.specialise.forget_plans import forget_plans
from texpr_mlir.transforms.specialise.join_products import join_products
from texpr_mlir.transforms.specialise.make_rings import make_rings
from texpr_mlir.transforms.specialise.make_team_rings import make_team_rings
from texpr_mlir.transforms.specialise.make_variants import make_variants
from texpr_mlir.transforms.specialise.overlap_products import overlap_products
from texpr_mlir.transforms.specialise.persist import persist
from texpr_mlir.transforms.specialise.prefetch_vectors import prefetch_vectors
from texpr_mlir.transforms.specialise.run_ahead import run_ahead
from texpr_mlir.transforms.specialise.share_loads import share_loads
from texpr_mlir.transforms.specialise.skew_products import skew_products
from texpr_mlir.transforms.specialise.stage_stores import stage_stores
from texpr_mlir.transforms.specialise.take_turns import take_turns

# The same for every architecture.
NORMALISE: tuple[Pass, ...] = (
    "cse",
    weave_loops,
    drop_dead_fills,  # After weave_loops, which shows that strided writes leave nothing out.
    join_epilogues,  # After drop_dead_fills: it needs a tensor that nothing writes before the kernel.
    sink_lets,  # After drop_dead_fills: a fill keeps its `let` where it is.
    interchange_loops,
    parallelise,  # After sink_lets: a variable that iterations share is a dependence.
    merge_loops,
    order_reductions,
    spread_scans,  # After order_reductions, which makes a scatter atomic before it joins a scan.
    raise_totals,  # After order_reductions, which makes `seq` loops of some.
    split_reductions,  # The totals that are left.
    expand_fills,
    isolate_serial_code,  # After every pass that changes which loops are parallel.
    sink_lets,  # Into the serial kernels.
    unroll_windows,
    raise_loops,
    split_placed_writes,  # After raise_loops: it is for maps that have a statement to join.
    "cse",
    merge_accumulators,
    fuse_chains,  # Before fuse_products, which would store the first product's result.
    fuse_products,
    inline_maps,
    fuse,  # After fuse_products: every statement that is left.
    repeat_totals,
)

# What comes out is what `texpr eject` prints.
SCHEDULE: tuple[Pass, ...] = (
    tile_chains,
    plan_products,
    tile,
    tile_reductions,
    fold_windows,
    "cse",  # So that promote sees which operands are the same.
    promote,
    share_reductions,
    tile_stencils,
    tile_transposes,
    tile_maps,  # After the two before it, which take the maps that need shared memory.
    expand_to_loops,  # After tile: whatever no faster way has taken.
    write_in_place,  # After expand_to_loops: every kernel has a body in which to find the place.
    privatise_scatters,
    give_blocks_to_reductions,
    spread_reductions,
    bind_scopes,
    place_buffers,  # After bind_scopes: what fits in registers depends on the number of threads.
    make_variants,
    prefetch_vectors,
    stage_stores,  # Before make_rings, which takes all the shared memory that is left.
    make_rings,
    pipeline_loops,  # Before the passes that depend on a ring's depth.
    coalesce_stores,  # After make_rings: it is for the kernels that have none.
    join_products,
    share_loads,
    persist,  # Before assign_roles, so that both roles get the loop over tiles.
    assign_roles,
    overlap_products,
    take_turns,  # After overlap_products, so that a turn ends before its products are waited for.
    skew_products,
    make_team_rings,  # After persist and assign_roles, which are for the copy engine's rings.
    run_ahead,
    narrow_indices,
    fold_windows,
    forget_plans,
    "cse",
)
