"""PTX ISA, "Asynchronous Warpgroup Level Matrix Multiply-Accumulate Instructions".

Each warp multiplies its 16 rows of A by all of B, and its reads of shared memory last until its own wait.
"""

import re

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.matrices import accumulator_fragment, accumulator_matrix, check_types, rows_of_16, to_numbers
from texpr_mlir.sim.isa.operation import Operation, gather, scatter
from texpr_mlir.sim.isa.swizzle import swizzle
from texpr_mlir.sim.isa.table import Step, instruction
from texpr_mlir.sim.isa.warps import aligned
from texpr_mlir.sim.machine.access import Access
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import Kind, Queue, until
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.operands import Vector, registers_in
from texpr_mlir.sim.ptx.spaces import Space
from texpr_mlir.sim.ptx.types import PRED, U32, U64, Array, Type

_DEPTH_BYTES = 32
_WIDTH_BYTES = np.array([16, 128, 64, 32])  # For each swizzling mode of a descriptor.
_READS = Kind.READ | Kind.WHOLE_WARP | Kind.ASYNC_PROXY | until(Queue.WGMMA)


def _chunk_addresses(descriptors: Array, mn: Array, *, mn_major: bool) -> Array:
    """PTX ISA, "Matrix Descriptor Format". Where each warp's operand lies, in chunks of 16 bytes.

    The result is indexed by warp, by `mn` and by chunk along K; or if `mn_major`, by warp, by every eighth of `mn`
    and by element along K.
    """
    fields = descriptors.view(np.int64)[:, None, None]
    start, leading, stride = ((fields >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    width = _WIDTH_BYTES[fields >> 62 & 3]
    if mn_major:
        mn, k = mn[:, ::8, None], np.arange(16)
        plain = mn // 8 * stride + k // 8 * leading + k % 8 * 16
        swizzled = 2 * mn // width * leading + 2 * mn % width + k % 8 * width + k // 8 * stride
    else:
        mn, chunk = mn[:, :, None], np.arange(2)
        plain = mn // 8 * stride + chunk * leading + mn % 8 * 16
        swizzled = mn // 8 * stride + mn % 8 * width + chunk * 16
    return swizzle(start + np.where(width == 16, plain, swizzled), width)


def _load(batch: Batch, lanes: Lanes, site: int, descriptors: Array, mn: Array, type: Type, mn_major: bool) -> Array:
    """Each warp's operand, with a row for each of `mn` and K along it."""
    by_warpgroup = lanes.each(descriptors).reshape(-1, 128)
    if (differs := (by_warpgroup != by_warpgroup[:, :1]).reshape(-1)).any():
        raise Fault("the threads of a warpgroup give different descriptors", thread=int(lanes.threads[differs][0]))
    if (descriptors >> 49 & 7).any():
        raise Fault("the simulator has no descriptors with a base offset", thread=int(lanes.threads[0]))
    addresses = _chunk_addresses(np.ascontiguousarray(by_warpgroup.reshape(-1)[::32]), mn, mn_major=mn_major)
    addresses += lanes.each(batch.window(lanes))[::32, None, None]  # A descriptor has no room for the block's rank.
    threads = (32 * lanes.warps).repeat(addresses[0].size)
    chunks = to_numbers(batch.memory.load(Access(site, Space.SHARED, _READS, 16), threads, addresses.reshape(-1)), type)
    if mn_major:
        chunks = chunks.reshape(*addresses.shape, 8).swapaxes(2, 3)
    return chunks.reshape(lanes.warp_count, mn.shape[1], -1)


@instruction("wgmma.mma_async.sync.aligned", sm=90)
def _mma_async(op: Operation) -> Step:
    shape = re.fullmatch(r"m64n(\d+)k(\d+)", op.modifiers.pop(0) if op.modifiers else "")
    saturates, (d_type, a_type, b_type) = op.take("satfinite"), (op.type() for _ in range(3))
    columns, depth = map(int, shape.groups()) if shape else (0, 0)
    if columns not in range(8, 257, 8) or depth * a_type.size_bytes != _DEPTH_BYTES:
        raise Fault(f"unknown instruction `{op.site.opcode}`: `wgmma` has no such shape")
    check_types(op, d_type, a_type, b_type)
    if len(op.elements(0)) != columns * d_type.size_bytes // 8:
        raise Fault(f"`{op.site.opcode}` needs {columns * d_type.size_bytes // 8} registers for its accumulator")
    a_in_registers = isinstance(op.operand(1), Vector)
    a = gather(op.elements(1), U32) if a_in_registers else op.source(1, U64)
    b, accumulates = op.source(2, U64), op.source(3, PRED)
    # Only floats can be negated, and only 16-bit ones transposed.
    sign, transposes = op.constant(4) * op.constant(5) if d_type.is_float else 1, a_type.size_bytes == 2
    a_mn_major = transposes and not a_in_registers and bool(op.constant(6))
    b_mn_major = transposes and bool(op.constant(6 if a_in_registers else 7))
    read, write = gather(op.elements(0), U32), scatter(op.elements(0), U32)
    held = registers_in(op.operand(0)) + (registers_in(op.operand(1)) if a_in_registers else [])
    slots = np.array([op.accumulator_slots.setdefault(each.number, len(op.accumulator_slots)) for each in held])

    def run(batch: Batch, lanes: Lanes) -> None:
        batch.accumulators.issue(lanes, slots, op.at)
        if a_in_registers:
            left = rows_of_16(a(batch, lanes), a_type)
        else:
            rows = 16 * (np.arange(lanes.warp_count) % 4)[:, None] + np.arange(16)
            left = _load(batch, lanes, op.at, a(batch, lanes), rows, a_type, a_mn_major)
        right = _load(batch, lanes, op.at, b(batch, lanes), np.arange(columns)[None], b_type, b_mn_major)
        total = (sign * left) @ right.swapaxes(1, 2)
        if (adds := lanes.each(accumulates(batch, lanes))[::32, None, None]).any():
            total += np.where(adds, accumulator_matrix(read(batch, lanes), d_type), 0)
        write(batch, lanes, accumulator_fragment(total, d_type, saturates=bool(saturates)))

    return aligned(run, warps=4)


@instruction("wgmma.fence.sync.aligned", sm=90)
def _fence(op: Operation) -> Step:
    return aligned(lambda batch, lanes: batch.accumulators.fence(lanes))


@instruction("wgmma.commit_group.sync.aligned", sm=90)
def _commit(op: Operation) -> Step:
    def run(batch: Batch, lanes: Lanes) -> None:
        batch.accumulators.commit(lanes)
        batch.ordering.commit_group(lanes, Queue.WGMMA)

    return aligned(run)


@instruction("wgmma.wait_group.sync.aligned", sm=90)
def _wait(op: Operation) -> Step:
    left_pending = op.constant(0)

    def run(batch: Batch, lanes: Lanes) -> None:
        batch.accumulators.wait(lanes, left_pending)
        batch.ordering.wait_group(lanes, Queue.WGMMA, left_pending)

    return aligned(run)
