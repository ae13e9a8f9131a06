"""The passes for kernels that are written by hand. They infer what is left out, and change nothing that is written."""

from texpr_mlir.pipelines.driver import Pass
from texpr_mlir.transforms.explicit.bind_launches import bind_launches
from texpr_mlir.transforms.explicit.hoist_divisions import hoist_divisions
from texpr_mlir.transforms.explicit.join_epilogues import join_epilogues
from texpr_mlir.transforms.explicit.mark_tile_kernels import mark_tile_kernels
from texpr_mlir.transforms.explicit.pipeline_loops import pipeline_loops
from texpr_mlir.transforms.explicit.place_operands import place_operands
from texpr_mlir.transforms.explicit.require_alignment import require_alignment
from texpr_mlir.transforms.explicit.share_totals import share_totals
from texpr_mlir.transforms.explicit.share_updates import share_updates
from texpr_mlir.transforms.explicit.vectorise_loops import vectorise_loops
from texpr_mlir.transforms.group.merge_accumulators import merge_accumulators
from texpr_mlir.transforms.group.raise_loops import raise_loops
from texpr_mlir.transforms.normalise.drop_dead_fills import drop_dead_fills
from texpr_mlir.transforms.normalise.expand_fills import expand_fills
from texpr_mlir.transforms.normalise.isolate_serial_code import isolate_serial_code
from texpr_mlir.transforms.normalise.order_reductions import order_reductions
from texpr_mlir.transforms.schedule.bind_scopes import bind_scopes
from texpr_mlir.transforms.schedule.place_buffers import place_buffers
from texpr_mlir.transforms.schedule.promote import promote
from texpr_mlir.transforms.specialise.overlap_products import overlap_products
from texpr_mlir.transforms.specialise.run_ahead import run_ahead

# What must see inside such kernels before they are hidden from the scheduler.
PREPARE_KERNELS: tuple[Pass, ...] = (drop_dead_fills, join_epilogues, share_updates, require_alignment)

COMPLETE: tuple[Pass, ...] = (
    "cse",
    drop_dead_fills,
    order_reductions,
    expand_fills,
    isolate_serial_code,
    bind_launches,  # Before raise_loops, which would take a kernel that has no scope out of its loop.
    vectorise_loops,
    share_totals,
    raise_loops,
    "cse",
    merge_accumulators,
    promote,
    mark_tile_kernels,
    bind_scopes,
    place_operands,
    place_buffers,
    pipeline_loops,
    run_ahead,
    overlap_products,
    hoist_divisions,
)
