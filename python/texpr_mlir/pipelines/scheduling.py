"""The passes from a checked program to a scheduled one."""

from texpr_mlir.pipelines.driver import Pass
from texpr_mlir.transforms.explicit.close_kernels import close_kernels
from texpr_mlir.transforms.explicit.join_epilogues import join_epilogues
from texpr_mlir.transforms.explicit.mark_tile_kernels import mark_tile_kernels
from texpr_mlir.transforms.group.fuse import fuse
from texpr_mlir.transforms.group.join_scatters import join_scatters
from texpr_mlir.transforms.group.merge_accumulators import merge_accumulators
from texpr_mlir.transforms.group.ragged import open_ragged, open_ragged_ranges, settle_ragged
from texpr_mlir.transforms.group.raise_loops import raise_loops
from texpr_mlir.transforms.group.raise_totals import raise_totals
from texpr_mlir.transforms.group.repeat_totals import repeat_totals
from texpr_mlir.transforms.group.split_placed_writes import split_placed_writes
from texpr_mlir.transforms.normalise.carry_prefixes import carry_prefixes
from texpr_mlir.transforms.normalise.clip_writes import clip_writes
from texpr_mlir.transforms.normalise.distribute_batches import distribute_batches
from texpr_mlir.transforms.normalise.drop_dead_fills import drop_dead_fills
from texpr_mlir.transforms.normalise.drop_unit_axes import drop_unit_axes
from texpr_mlir.transforms.normalise.expand_fills import expand_fills
from texpr_mlir.transforms.normalise.interchange_loops import interchange_loops
from texpr_mlir.transforms.normalise.isolate_serial_code import isolate_serial_code
from texpr_mlir.transforms.normalise.mask_ranges import mask_ranges
from texpr_mlir.transforms.normalise.mask_results import mask_results
from texpr_mlir.transforms.normalise.merge_loops import merge_loops
from texpr_mlir.transforms.normalise.order_reductions import order_reductions
from texpr_mlir.transforms.normalise.own_ranges import own_ranges
from texpr_mlir.transforms.normalise.parallelise import parallelise
from texpr_mlir.transforms.normalise.sink_lets import sink_lets
from texpr_mlir.transforms.normalise.spell_updates import spell_updates
from texpr_mlir.transforms.normalise.split_groups import split_groups
from texpr_mlir.transforms.normalise.split_reductions import split_reductions
from texpr_mlir.transforms.normalise.spread_scans import spread_scans
from texpr_mlir.transforms.normalise.unroll_formulas import unroll_formulas
from texpr_mlir.transforms.normalise.unroll_windows import unroll_windows
from texpr_mlir.transforms.normalise.weave_loops import weave_loops
from texpr_mlir.transforms.schedule.bind_scopes import bind_scopes
from texpr_mlir.transforms.schedule.copy_sums import copy_sums
from texpr_mlir.transforms.schedule.expand_to_loops import expand_statements, expand_to_loops
from texpr_mlir.transforms.schedule.flatten_ragged import flatten_ragged
from texpr_mlir.transforms.schedule.fold_windows import fold_windows
from texpr_mlir.transforms.schedule.give_blocks_to_reductions import give_blocks_to_reductions
from texpr_mlir.transforms.schedule.join_columns import join_columns
from texpr_mlir.transforms.schedule.narrow_indices import narrow_indices
from texpr_mlir.transforms.schedule.place_buffers import place_buffers
from texpr_mlir.transforms.schedule.privatise_scatters import privatise_scatters
from texpr_mlir.transforms.schedule.promote import promote
from texpr_mlir.transforms.schedule.share_reductions import share_reductions
from texpr_mlir.transforms.schedule.spread_reductions import spread_reductions
from texpr_mlir.transforms.schedule.tile_maps import tile_maps
from texpr_mlir.transforms.schedule.tile_products import tile_products
from texpr_mlir.transforms.schedule.tile_reductions import tile_reductions
from texpr_mlir.transforms.schedule.tile_stencils import tile_stencils
from texpr_mlir.transforms.schedule.tile_transposes import tile_transposes
from texpr_mlir.transforms.schedule.twins import set_twins_aside
from texpr_mlir.transforms.schedule.write_in_place import write_in_place
from texpr_mlir.transforms.specialise.assign_roles import assign_roles
from texpr_mlir.transforms.specialise.coalesce_stores import coalesce_stores
from texpr_mlir.transforms.specialise.forget_marks import forget_marks
from texpr_mlir.transforms.specialise.join_products import join_products
from texpr_mlir.transforms.specialise.make_variants import make_variants
from texpr_mlir.transforms.specialise.overlap_products import overlap_products
from texpr_mlir.transforms.specialise.persist import persist
from texpr_mlir.transforms.specialise.plan_rings import plan_rings
from texpr_mlir.transforms.specialise.prefetch_vectors import prefetch_vectors
from texpr_mlir.transforms.specialise.regroup_kernels import regroup_kernels
from texpr_mlir.transforms.specialise.run_ahead import run_ahead
from texpr_mlir.transforms.specialise.share_loads import share_loads
from texpr_mlir.transforms.specialise.skew_products import skew_products
from texpr_mlir.transforms.specialise.split_depth import split_depth
from texpr_mlir.transforms.specialise.stage_matrices import stage_matrices
from texpr_mlir.transforms.specialise.take_turns import take_turns

# The same for every architecture.
NORMALISE: tuple[Pass, ...] = (
    close_kernels,  # Whoever runs SCHEDULE opens them.
    "cse",
    unroll_formulas,
    drop_unit_axes,
    weave_loops,
    drop_dead_fills,  # After weave_loops, which shows that strided writes leave nothing out.
    join_epilogues,  # After drop_dead_fills: it needs a tensor that nothing writes before the kernel.
    sink_lets,  # After drop_dead_fills: a fill keeps its `let` where it is.
    interchange_loops,
    parallelise,  # After sink_lets: a variable that iterations share is a dependence.
    distribute_batches,
    merge_loops,
    mask_results,  # After merge_loops: only a loop that cannot merge is a triangle.
    drop_dead_fills,  # Of what is now written whole.
    order_reductions,
    own_ranges,  # After order_reductions, which would take its first loop for a scatter too.
    carry_prefixes,
    spell_updates,
    spread_scans,  # After order_reductions, which makes a scatter atomic before it joins a scan.
    raise_totals,  # After order_reductions, which makes `seq` loops of some.
    split_reductions,  # The totals that are left.
    expand_fills,
    isolate_serial_code,  # After every pass that changes which loops are parallel.
    sink_lets,  # Into the serial kernels.
    open_ragged,
    split_groups,
    unroll_windows,
    mask_ranges,
    clip_writes,
    open_ragged_ranges,  # After mask_ranges, which takes those that run over a temporary.
    raise_loops,
    split_placed_writes,  # After raise_loops: it is for maps that have a statement to join.
    "cse",
    merge_accumulators,
    fuse,
    settle_ragged,
    repeat_totals,
    join_scatters,
)

# What comes out is what `texpr eject` prints.
SCHEDULE: tuple[Pass, ...] = (
    tile_reductions,
    fold_windows,
    "cse",
    promote,
    copy_sums,
    join_columns,  # Before share_reductions, which takes each kernel alone.
    share_reductions,
    tile_stencils,
    tile_transposes,
    tile_maps,  # After the two before it, which take the maps that need shared memory.
    expand_to_loops,  # Whatever no faster way has taken.
    set_twins_aside,  # Whoever runs this list restores them.
    tile_products,  # After those, so that its copies and sums of parts stay as statements.
    flatten_ragged,
    expand_statements,
    write_in_place,  # After expand_to_loops: every kernel has a body in which to find the place.
    privatise_scatters,
    give_blocks_to_reductions,
    spread_reductions,
    mark_tile_kernels,
    bind_scopes,
    place_buffers,  # After bind_scopes: what fits in registers depends on the number of threads.
    narrow_indices,
    fold_windows,
    "cse",
)

# What comes out is what `texpr eject --bound` prints. It leaves alone a kernel that has its threads.
SPECIALISE: tuple[Pass, ...] = (
    regroup_kernels,
    share_reductions,
    tile_transposes,
    tile_maps,
    expand_to_loops,
    bind_scopes,
    place_buffers,
    split_depth,
    make_variants,
    stage_matrices,  # After make_variants: it is for the kernels whose factors the copy engine loads.
    prefetch_vectors,
    plan_rings,
    coalesce_stores,  # After plan_rings: it is for the kernels that have none.
    join_products,
    share_loads,
    persist,  # Before assign_roles, so that both roles get the loop over tiles.
    assign_roles,
    overlap_products,
    take_turns,  # After the overlap, so that a turn ends before its products are waited for.
    skew_products,
    run_ahead,
    fold_windows,
    forget_marks,
    "cse",
)
