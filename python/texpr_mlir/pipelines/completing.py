"""The passes for kernels that are written by hand. They infer what is left out, and change nothing that is written."""

from mlir import ir

from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.hints import hints_of
from texpr_mlir.dialect.ops import BindOp, InstructionOp, KernelOp, LetOp, ParOp, Scope
from texpr_mlir.dialect.scopes import launch_of, pars_around
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import nested, parent_of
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
from texpr_mlir.transforms.tiles.marks import is_tile_kernel

# What must see inside such kernels before they are closed.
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


def says_how(module: ir.Module) -> bool:
    """Whether a program says anything of how it is to run."""
    return any(
        hints_of(op)
        or isinstance(op, InstructionOp)
        or (isinstance(op, ParOp) and op.scope is not None)
        or choice_of(op, "vectorize")
        for op in nested(module.operation, (ParOp, BindOp, InstructionOp))
    )


def is_incomplete(module: ir.Module) -> bool:
    """Whether a schedule leaves a scope or a level to be inferred, or asks for a rewrite."""
    for op in nested(module.operation, (ParOp, LetOp, BindOp, GenericOp)):
        if isinstance(parent_of(op), KernelOp):
            continue
        if isinstance(op, ParOp):
            has_threads = op.scope in (Scope.GRID, Scope.GRID_THREADS, Scope.CLUSTER) and not is_tile_kernel(op)
            lacks = op.scope is None or (has_threads and not op.threads)
        elif isinstance(op, GenericOp):
            lacks = not pars_around(op) or ("pipeline" in hints_of(op) and not is_tile_kernel(launch_of(op)))
        else:
            lacks = op.level is None if isinstance(op, LetOp) else op.is_fill
        if lacks:
            return True
    return False
