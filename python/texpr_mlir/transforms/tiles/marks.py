"""The marks of a tile kernel: a grid of statements on tiles, whose rings and roles are still to come."""

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.invariance import values_behind
from texpr_mlir.analysis.products import as_product
from texpr_mlir.dialect.attributes import TILE_MARKS, choice_of
from texpr_mlir.dialect.hints import hints_of
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import BindOp, LetOp, ParOp, Scope, SeqOp
from texpr_mlir.dialect.scopes import grids
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import nested


def is_tile_kernel(launch: ir.OpView) -> bool:
    return choice_of(launch, "warps") is not None


def tile_kernels(function: func.FuncOp) -> list[ParOp]:
    return list(filter(is_tile_kernel, grids(function)))


def count_of(op: ir.OpView, name: str) -> int:
    return count if isinstance(count := choice_of(op, name), int) else TILE_MARKS[name]


def is_by_hand(launch: ParOp) -> bool:
    """A loop that only says `@grid` leaves its threads to the scheduler, like one that says nothing."""
    if is_tile_kernel(launch):
        return False
    inner = nested(launch, (ParOp, LetOp))[1:]
    if any(op.scope is not None if isinstance(op, ParOp) else op.ring or op.layout_text for op in inner):
        return True
    has_sizes = bool(launch.threads) or launch.cluster_blocks is not None or launch.scope is Scope.GRID_THREADS
    return has_sizes or has_effects_by_hand(launch) or any("spread" in hints_of(op) for op in nested(launch, BindOp))


def uneven_dimensions(grid: ParOp) -> list[int]:
    """The dimensions of the grid on which the bounds of its loops depend, or whether it makes a product."""
    branches = [branch for branch in nested(grid, scf.IfOp) if any(map(as_product, structured_in(branch)))]
    used = values_behind(operand for op in (*nested(grid, SeqOp), *branches) for operand in op.operands)
    return [dimension for dimension, index in enumerate(grid.indices) if index in used]
