"""Give the copy engine the matrices that each step of a loop reads beside a product's result, such as a bias.

    texpr.seq %k {                                texpr.seq %k {
      s += q_tile * k_tile                          s += q_tile * k_tile
      x(i, j) = s(i, j) + bias[...](i, j)    =>     %bias_tile = texpr.let shared;  bias_tile = bias[...]
    }                                               x(i, j) = s(i, j) + bias_tile(i, j)
                                                  }

The tile then goes round a ring like the factors. If its tensor needs a guard, the kernel is copied, so that the factors
keep the engine where only that guard fails.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import is_written_in
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import LetOp, Level, ParOp, SeqOp, defining_op
from texpr_mlir.dialect.scopes import target_of
from texpr_mlir.dialect.structured import GenericOp, Structured, build_copy, structured_in
from texpr_mlir.dialect.traverse import is_defined_in, is_within, nested, parent_of
from texpr_mlir.dialect.types import bytes_of
from texpr_mlir.targets.nvvm.shared_memory import SWIZZLE_ALIGNMENT_BYTES
from texpr_mlir.targets.rules import tma
from texpr_mlir.transforms.edits.rewriting import before, variant_of
from texpr_mlir.transforms.tiles.feeds import feeds_of, meets_registers
from texpr_mlir.transforms.tiles.marks import count_of, tile_kernels

_LEAST_SLOTS = 2


def stage_matrices(function: func.FuncOp) -> None:
    for grid in tile_kernels(function):
        engine = target_of(grid).tma
        if engine is None or count_of(grid, "pipeline") == 1 or not (windows := _windows(grid)):
            continue
        roots = [root for root in dict.fromkeys(map(root_of, windows)) if tma.decline_facts(root, grid)]
        with before(grid):
            own = variant_of(grid, tma.build_conditions(roots, engine))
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
    """With the statements that read each. It is all or none, as to read some from each memory takes more registers."""
    if not any(_matrices(s) for s in structured_in(grid) if isinstance(parent_of(s.op), SeqOp)):
        return {}
    loops = [loop for load in feeds_of(grid) if isinstance(loop := parent_of(load.op), SeqOp)]
    loops = [loop for loop in dict.fromkeys(loops) if not any(x != loop and is_within(x, loop) for x in loops)]
    found: dict[ir.Value, list[Structured]] = {}
    for loop in loops:
        for statement in (Structured.of(op) for op in loop.body if isinstance(op, GenericOp)):
            for window in (window for window in _matrices(statement) if is_defined_in(window, loop)):
                found.setdefault(window, []).append(statement)
    tiles = [*found, *(let.result for let in nested(grid, LetOp) if let.level is Level.SHARED)]
    needed_bytes = sum(bytes_of(x) * (_LEAST_SLOTS if any(is_defined_in(x, n) for n in loops) else 1) for x in tiles)
    fits = needed_bytes + SWIZZLE_ALIGNMENT_BYTES <= target_of(grid).shared_bytes
    can_load = not any(is_written_in(grid, x) or tma.decline_window(x, defining_op(x)) for x in found)
    return found if fits and can_load else {}


def _matrices(statement: Structured) -> list[ir.Value]:
    inputs = dict.fromkeys(statement.inputs if meets_registers(statement) else ())
    return [window for window in inputs if window.type.rank == 2 and level_of(window) is Level.GLOBAL]
