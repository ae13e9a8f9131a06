"""The order of passes. A function is one of ours; a string is a pipeline of MLIR's own."""

from collections.abc import Callable

from mlir.dialects import func

from texpr_mlir.transforms.check.check_bounds import check_bounds
from texpr_mlir.transforms.check.check_races import check_races
from texpr_mlir.transforms.check.choose_tiles import choose_tiles
from texpr_mlir.transforms.check.hoist_requirements import hoist_requirements
from texpr_mlir.transforms.check.validate import validate
from texpr_mlir.transforms.check.warn_about_padding import warn_about_padding
from texpr_mlir.transforms.lower.allocate_shared import allocate_shared
from texpr_mlir.transforms.lower.check_schedule import check_schedule
from texpr_mlir.transforms.lower.dispatch import dispatch
from texpr_mlir.transforms.lower.infer_layouts import infer_layouts
from texpr_mlir.transforms.lower.insert_barriers import insert_barriers
from texpr_mlir.transforms.lower.lower_to_nvvm import lower_to_nvvm
from texpr_mlir.transforms.lower.plan_workspace import plan_workspace
from texpr_mlir.transforms.normalise.drop_dead_fills import drop_dead_fills
from texpr_mlir.transforms.normalise.expand_fills import expand_fills
from texpr_mlir.transforms.normalise.fold_constants import fold_constants
from texpr_mlir.transforms.normalise.isolate_serial_code import isolate_serial_code
from texpr_mlir.transforms.normalise.merge_loops import merge_loops
from texpr_mlir.transforms.normalise.order_reductions import order_reductions
from texpr_mlir.transforms.normalise.parallelise import parallelise
from texpr_mlir.transforms.normalise.sink_lets import sink_lets
from texpr_mlir.transforms.schedule.assign_roles import assign_roles
from texpr_mlir.transforms.schedule.bind_scopes import bind_scopes
from texpr_mlir.transforms.schedule.expand_to_loops import expand_to_loops
from texpr_mlir.transforms.schedule.fold_windows import fold_windows
from texpr_mlir.transforms.schedule.make_rings import make_rings
from texpr_mlir.transforms.schedule.make_variants import make_variants
from texpr_mlir.transforms.schedule.overlap_products import overlap_products
from texpr_mlir.transforms.schedule.persist import persist
from texpr_mlir.transforms.schedule.place_buffers import place_buffers
from texpr_mlir.transforms.schedule.promote import promote
from texpr_mlir.transforms.schedule.stage_stores import stage_stores
from texpr_mlir.transforms.schedule.tile import tile
from texpr_mlir.transforms.schedule.tile_reductions import tile_reductions
from texpr_mlir.transforms.structure.fuse import fuse
from texpr_mlir.transforms.structure.merge_accumulators import merge_accumulators
from texpr_mlir.transforms.structure.raise_loops import raise_loops

Pass = Callable[[func.FuncOp], None] | str

# What comes out is what the reference runs.
CHECK: tuple[Pass, ...] = (
    validate,
    choose_tiles,
    hoist_requirements,  # Before the proofs, which rely on them.
    check_bounds,
    check_races,  # After check_bounds: iterations cannot meet in a write that is dropped.
    warn_about_padding,
    fold_constants,  # After check_bounds, which must still see a `tiles` of two constants.
)

# The same for every architecture.
NORMALISE: tuple[Pass, ...] = (
    "cse",
    drop_dead_fills,
    sink_lets,  # After drop_dead_fills: a fill keeps its `let` where it is.
    parallelise,  # After sink_lets: a variable that iterations share is a dependence.
    merge_loops,
    order_reductions,
    expand_fills,
    isolate_serial_code,  # After every pass that changes which loops are parallel.
    sink_lets,  # Into the serial kernels.
    raise_loops,
    "cse",
    merge_accumulators,
    fuse,
)

# What comes out is what `texpr eject` prints.
SCHEDULE: tuple[Pass, ...] = (
    tile,
    tile_reductions,
    promote,
    expand_to_loops,  # After tile: whatever no faster way has taken.
    bind_scopes,
    place_buffers,  # After bind_scopes: what fits in registers depends on the number of threads.
    make_variants,
    stage_stores,  # Before make_rings, which takes all the shared memory that is left.
    make_rings,
    persist,  # Before assign_roles, so that both roles get the loop over tiles.
    assign_roles,
    overlap_products,
    fold_windows,
    "cse",
)

# What comes out is what `texpr explain` describes.
INFER: tuple[Pass, ...] = (
    "cse",  # So that a module that was printed and read again goes down as it would have.
    check_schedule,
    infer_layouts,
    dispatch,  # After infer_layouts: an instruction takes only some layouts.
    allocate_shared,  # After dispatch: a ring that the copy engine fills needs mbarriers.
    insert_barriers,  # After allocate_shared, so that it sees which buffers share space.
)

LOWER: tuple[Pass, ...] = (plan_workspace, lower_to_nvvm)

TO_PTX: tuple[Pass, ...] = (
    "gpu.module(cse,convert-scf-to-cf,convert-nvvm-to-llvm,convert-arith-to-llvm)",
    "convert-cf-to-llvm",
    "gpu.module(reconcile-unrealized-casts)",
    "ensure-debug-info-scope-on-llvm-func{emission-kind=DebugDirectivesOnly}",  # Source lines in the PTX.
    "gpu-module-to-binary{format=isa}",
)

STAGES = {
    "check": CHECK,
    "normalise": NORMALISE,
    "schedule": SCHEDULE,
    "infer": INFER,
    "lower": LOWER,
    "to-ptx": TO_PTX,
}
