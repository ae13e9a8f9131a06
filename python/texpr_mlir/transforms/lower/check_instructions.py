"""Refuse an instruction that the architecture lacks, or whose slices do not lie as it needs them."""

import math

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import is_multiple
from texpr_mlir.analysis.placement import Overhang, placement_of
from texpr_mlir.base.architectures import WARP_THREADS, CopyEngine
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.instructions import CLUSTER_ADD, EXTERN_PREFIX, INSTRUCTIONS
from texpr_mlir.dialect.layouts import is_register_tile, layout_of
from texpr_mlir.dialect.ops import InstructionOp, Level, literal_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import launch_of, target_of
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import dtype_of, is_buffer
from texpr_mlir.layout.standard import row_major
from texpr_mlir.targets import tile_trades
from texpr_mlir.targets.rules import cp_async, tma

_BOX_ALIGNMENT_BYTES = 128  # PTX ISA, "cp.async.bulk.tensor".


def check_instructions(function: func.FuncOp) -> None:
    for op in nested(function, InstructionOp):
        name, target = op.callee.value, target_of(op)
        if name in INSTRUCTIONS and target.capability < INSTRUCTIONS[name].capability:
            raise error_at(op, f"{target.name} has no `cuda.{name}`", help="build for `--arch sm_90a`")
        if (problem := _problem_with(op, name)) is not None:
            raise error_at(op, f"`{'cuda.' * (name in INSTRUCTIONS)}{name}` cannot take these operands", problem)


def _problem_with(op: InstructionOp, name: str) -> str | None:
    if name == CLUSTER_ADD:
        return declined.reason if (declined := tile_trades.decline(op)) else None
    for buffer in filter(is_buffer, op.inputs):
        if level_of(buffer) is Level.REG and (is_register_tile(buffer) or not name.startswith(EXTERN_PREFIX)):
            return f"`{buffer_name(buffer)}` is in registers, so it has no address"
    if name.startswith("bar_"):
        threads = range(WARP_THREADS, launch_of(op).threads + 1, WARP_THREADS)
        number = literal_of(op.inputs[0])
        fits = literal_of(op.inputs[1]) in threads and (number is None or number in range(16))
        return None if fits else "a block has barriers 0 to 15, and each waits for whole warps of that block"
    if name not in ("cp_async", "tma_load", "tma_store"):
        return None
    target, source = list(op.inputs)[:2]
    tile, window = (source, target) if name == "tma_store" else (target, source)
    if (level_of(tile), level_of(window)) != (Level.SHARED, Level.GLOBAL):
        return f"`{buffer_name(tile)}` must be in shared memory, and `{buffer_name(window)}` in global memory"
    if tile.type != window.type or not tile.type.has_static_shape or not tile.type.rank:
        return "the two slices must have one type and one shape, which is known at build"
    if any(placement_of(side).axes[-1] != root_of(side).type.rank - 1 for side in (tile, window)):
        return "each slice must run along the last dimension of its tensor"
    return _problem_with_run(tile) if name == "cp_async" else _problem_with_box(op, tile, window)


def _problem_with_run(tile: ir.Value) -> str | None:
    count, layout = tile.type.shape[-1], layout_of(tile)
    if tile.type.rank != 1 or count * dtype_of(tile.type).size_bytes not in cp_async.SIZES_BYTES:
        return "it copies a run of 4, 8 or 16 bytes"
    fastest = layout.dimensions[-1][-1] if layout is not None and count > 1 else None
    is_run = fastest is None or (fastest.stride == 1 and fastest.extent % count == 0)
    return None if is_run else f"the layout of `{buffer_name(tile)}` does not keep the run together"


def _problem_with_box(op: InstructionOp, tile: ir.Value, window: ir.Value) -> str | None:
    engine, root, size_bytes = CopyEngine(), root_of(tile), dtype_of(tile.type).size_bytes
    shape, layout, inner, outer = tile.type.shape, layout_of(tile), placement_of(tile), placement_of(window)
    row_bytes, swizzle_bytes = shape[-1] * size_bytes, layout.swizzle_bytes if layout else 0
    if outer.root.type.rank > engine.max_rank or not all(1 <= extent <= engine.max_box_extent for extent in shape):
        return f"a box has extents from 1 to {engine.max_box_extent}, in a tensor of up to {engine.max_rank} dimensions"
    if row_bytes % engine.alignment_bytes or not is_multiple(outer.starts[-1] * size_bytes, engine.alignment_bytes):
        return f"a box's rows must start on, and be, a multiple of {engine.alignment_bytes} bytes"
    if outer.overhang is Overhang.OTHER:
        return f"the engine gives zeros beyond `{buffer_name(window)}`, so mark the slice `pad` if it may overhang"
    is_dense = layout is None or layout.dimensions == row_major(root.type.shape).dimensions
    is_whole = (
        root.type.shape[-len(shape) :] == shape and list(inner.axes) == list(range(root.type.rank))[-len(shape) :]
    )
    grain_bytes = 8 * swizzle_bytes or _BOX_ALIGNMENT_BYTES
    is_aligned = tile == root or math.prod(shape) * size_bytes % grain_bytes == 0
    if not (is_dense and is_whole and is_aligned) or swizzle_bytes not in (0, row_bytes):
        whole = f"the box must fill the last dimensions of a row-major tile, in multiples of {grain_bytes} bytes"
        return f"{whole}, and be as wide as its swizzle" if swizzle_bytes else whole
    declined = tma.decline_facts(outer.root, op) or (op.callee.value == "tma_store" and tma.decline_store(window, op))
    return declined.reason if declined else None
