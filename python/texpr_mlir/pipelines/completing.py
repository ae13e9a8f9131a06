"""The passes for kernels that are written by hand. They infer what is left out, and change nothing that is written."""

from texpr_mlir.pipelines.driver import Pass
from texpr_mlir.transforms.explicit.require_alignment import require_alignment
from texpr_mlir.transforms.explicit.share_updates import share_updates
from texpr_mlir.transforms.normalise.drop_dead_fills import drop_dead_fills
from texpr_mlir.transforms.normalise.expand_fills import expand_fills
from texpr_mlir.transforms.normalise.order_reductions import order_reductions
from texpr_mlir.transforms.schedule.bind_scopes import bind_scopes
from texpr_mlir.transforms.schedule.expand_to_loops import expand_to_loops
from texpr_mlir.transforms.schedule.place_buffers import place_buffers
from texpr_mlir.transforms.schedule.promote import promote
from texpr_mlir.transforms.structure.merge_accumulators import merge_accumulators
from texpr_mlir.transforms.structure.raise_loops import raise_loops

# What must see inside such kernels before they are hidden from the scheduler.
PREPARE_KERNELS: tuple[Pass, ...] = (drop_dead_fills, share_updates, require_alignment)

COMPLETE: tuple[Pass, ...] = (
    "cse",
    drop_dead_fills,
    order_reductions,
    expand_fills,
    raise_loops,
    "cse",
    merge_accumulators,
    promote,
    expand_to_loops,
    bind_scopes,
    place_buffers,
)
