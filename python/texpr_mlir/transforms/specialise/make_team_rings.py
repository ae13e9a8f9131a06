"""Turn the tiles that a block's threads load in each step of a loop into a ring, where `cp.async` can fill them.

                                            scf.if aligned(16, a) && K % 8 == 0 && ... {
    texpr.par grid ... {                      texpr.par grid ... {
      texpr.seq %k {                            %at = texpr.let shared ring 4
        %at = texpr.let shared        =>        texpr.seq %k {
        at = a[...]                               texpr.produce %at { at = a[...] }
        ct += at * ...                            texpr.consume %at { ct += at * ... }
      }                                         }
    }                                         }
                                            } else { the same, if its copies can do without the guard }

This is for the kernels that the copy engine does not feed. Their blocks come and go, and hide each other's first loads.
"""

import math

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.contractions import as_contraction
from texpr_mlir.analysis.expressions import is_multiple
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.placement import placement_of
from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS, CopyEngine
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.ops import AlignedOp, LetOp, Level, ParOp, ProduceOp, SeqOp, defining_op
from texpr_mlir.dialect.scopes import grids, target_of, team_of
from texpr_mlir.dialect.structured import Structured, structured_in
from texpr_mlir.dialect.traverse import ancestors, nested, parent_of
from texpr_mlir.targets.rules import cp_async, tma
from texpr_mlir.transforms.edits.rewriting import before, variant_of
from texpr_mlir.transforms.products.padding import row_multiple
from texpr_mlir.transforms.specialise.make_rings import make_rings_for
from texpr_mlir.transforms.tiles.feeds import decline_ahead, plan_of, results_of
from texpr_mlir.transforms.tiles.units import asked_via

_MAX_SLOTS = 4
_SUM_BYTES = 8
_BLOCK_BYTES = 80 * 1024  # With no more, two blocks of four warps share a multiprocessor of an A100.


def make_team_rings(function: func.FuncOp) -> None:
    for grid in grids(function):
        plan = plan_of(grid)
        if nested(grid, ProduceOp) or (plan is not None and plan.slots == 1):
            continue
        for variant in dict.fromkeys([grid if plan or _is_guarded(grid) else _aligned_variant(grid), grid]):
            loads = [load for load in _fills_of(variant) if cp_async.copy_bytes(load)]
            make_rings_for(variant, loads, _MAX_SLOTS, _budget_bytes(variant), least_slots=2)


def _budget_bytes(grid: ParOp) -> int:
    """Leaves room for each warp's sums of any reduction across the block, which only layouts will settle."""
    crossing = [s.output.type for s in structured_in(grid) if s.reduced and not as_contraction(s)]
    sums = max((math.prod(type_.shape) for type_ in crossing if type_.has_static_shape), default=0)
    free_bytes = target_of(grid).shared_bytes - sums * (grid.threads // WARP_THREADS) * _SUM_BYTES
    return min(free_bytes, _BLOCK_BYTES) if grid.threads <= WARPGROUP_THREADS else free_bytes


def _fills_of(grid: ParOp) -> list[Structured]:
    return [
        statement
        for statement in structured_in(grid)
        if isinstance(let := defining_op(statement.output), LetOp)
        and (let.level, team_of(let)) == (Level.SHARED, grid)
        and min(statement.output.type.shape, default=0) > 0
        and asked_via(statement.op) in (None, cp_async.CP_ASYNC.name)
        and isinstance(loop := parent_of(statement.op), SeqOp)
        and not loop.unroll
        and cp_async.source_of_fill(statement) is not None
        and not decline_ahead(statement, grid)
    ]


def _is_guarded(grid: ParOp) -> bool:
    """Whether it is on either side of a test of alignment."""
    conditions = [outer.operands[0] for outer in ancestors(grid) if isinstance(outer, scf.IfOp)]
    return any(isinstance(op, AlignedOp) for op in slice_of(conditions, lambda _: False))


def _aligned_variant(grid: ParOp) -> ParOp:
    """Its guard also lets the results be stored 16 bytes at a time."""
    engine = CopyEngine()
    copies = [load for load in _fills_of(grid) if load.is_copy and cp_async.copy_bytes(load) < engine.alignment_bytes]
    windows = [copy.inputs[0] for copy in copies if _could_align(copy.inputs[0])]
    windows += [result.output for result in results_of(grid) if windows and _could_align(result.output)]
    with before(grid):
        return variant_of(grid, tma.build_conditions(list(dict.fromkeys(map(root_of, windows))), engine))


def _could_align(window: ir.Value) -> bool:
    placement, multiple = placement_of(window), row_multiple(window)
    if placement.axes[-1:] != (placement.root.type.rank - 1,) or not is_multiple(placement.starts[-1], multiple):
        return False
    lengths = extents_of(placement.root)[-1], extents_of(window)[-1]
    return all(length % multiple == 0 for length in lengths if isinstance(length, int))
