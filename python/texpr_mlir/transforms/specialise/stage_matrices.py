"""Give the copy engine the matrices that each step of a loop reads beside a product's result, such as a bias.

    texpr.seq %k {                                texpr.seq %k {
      s += q_tile * k_tile                          s += q_tile * k_tile
      x(i, j) = s(i, j) + bias[...](i, j)    =>     %bias_tile = texpr.let shared;  bias_tile = bias[...]
    }                                               x(i, j) = s(i, j) + bias_tile(i, j)
                                                  }

The tile then goes round a ring like the factors. If its tensor needs a guard, the kernel is copied, so that the factors
keep the engine where only that guard fails.
"""

import math

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import LetOp, Level, ParOp, SeqOp
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import GenericOp, Structured, build_copy
from texpr_mlir.dialect.traverse import is_defined_in, is_within, nested, parent_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.nvvm.shared_memory import SWIZZLE_ALIGNMENT_BYTES
from texpr_mlir.targets.rules import tma
from texpr_mlir.transforms.edits.rewriting import before, variant_of
from texpr_mlir.transforms.tiles.feeds import feeds_of, meets_registers
from texpr_mlir.transforms.tiles.marks import count_of, tile_kernels

_LEAST_SLOTS = 2


def stage_matrices(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        if count_of(grid, "pipeline") == 1 or not (windows := _windows(grid)):
            continue
        roots = [root for root in dict.fromkeys(map(root_of, windows)) if tma.decline_facts(root, grid)]
        with before(grid):
            own = variant_of(grid, tma.build_conditions(roots, target_of(grid).tma) if roots else [])
        for window, readers in _windows(own).items():
            with before(readers[0].op):
                tile = build.let(
                    window.type.shape, window.type.element_type, f"{buffer_name(window)}_tile", Level.SHARED
                )
                build_copy(window, tile)
            for reader in readers:
                for position, operand in enumerate(reader.inputs):
                    reader.op.operands[position] = tile if operand == window else reader.op.operands[position]


def _windows(grid: ParOp) -> dict[ir.Value, list[Structured]]:
    """With the statements that read each. As many as leave every ring its least slots."""
    loops = [loop for load in feeds_of(grid) if isinstance(loop := parent_of(load.op), SeqOp)]
    loops = [loop for loop in dict.fromkeys(loops) if not any(x != loop and is_within(x, loop) for x in loops)]
    tiles = [let.result for let in nested(grid, LetOp) if let.level is Level.SHARED]
    free_bytes = target_of(grid).shared_bytes - SWIZZLE_ALIGNMENT_BYTES
    free_bytes -= sum(_bytes(x) * (_LEAST_SLOTS if any(is_defined_in(x, loop) for loop in loops) else 1) for x in tiles)
    found: dict[ir.Value, list[Structured]] = {}
    for loop in loops:
        for statement in filter(meets_registers, (Structured.of(op) for op in loop.body if isinstance(op, GenericOp))):
            for window in dict.fromkeys(statement.inputs):
                if (
                    window not in found
                    and _can_load(window, loop, grid)
                    and _LEAST_SLOTS * _bytes(window) <= free_bytes
                ):
                    found[window], free_bytes = [], free_bytes - _LEAST_SLOTS * _bytes(window)
                found.get(window, []).append(statement)
    return found


def _bytes(tile: ir.Value) -> int:
    return math.prod(tile.type.shape) * dtype_of(tile.type).size_bytes


def _can_load(window: ir.Value, loop: SeqOp, grid: ParOp) -> bool:
    if level_of(window) is not Level.GLOBAL or not is_defined_in(window, loop) or tma.decline_window(window, loop):
        return False
    return not any(access.writes and is_within(access.op, grid) for access in accesses_to(root_of(window)))
