"""PTX ISA, "cp.async". The bytes move at once, and the checker keeps them from being used until the wait."""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Run
from texpr_mlir.sim.isa.synchronisation import mbarrier_numbers
from texpr_mlir.sim.isa.table import instruction
from texpr_mlir.sim.machine.access import Access
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import Kind, Queue, until
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.operands import Register
from texpr_mlir.sim.ptx.spaces import Space
from texpr_mlir.sim.ptx.types import U32


@instruction("cp.async.ca", "cp.async.cg")
def _copy(op: Operation) -> Run:
    op.require("shared", "shared::cta")
    op.require("global")
    has_policy = op.take("L2::cache_hint")
    op.ignore("L2::")
    size_bytes, targets, sources = op.constant(2), op.addresses(0), op.addresses(1)
    if size_bytes not in ((16,) if op.name.endswith("cg") else (4, 8, 16)):
        raise Fault(f"`{op.name}` cannot copy {size_bytes} bytes")
    # The fourth operand is how many bytes to read, or a predicate that says to read none. Zeros fill the rest.
    index = 3 if len(op.operands) > 3 + bool(has_policy) else 2
    fourth, operand = op.source(index, U32), op.operand(index)
    is_predicate = isinstance(operand, Register) and op.program.register_types[operand.number].name == "pred"
    whole, part = (Access(op.at, Space.GLOBAL, Kind.READ | until(Queue.COPY), size) for size in (size_bytes, 1))
    store = Access(op.at, Space.SHARED, Kind.WRITE | until(Queue.COPY), size_bytes)

    def run(batch: Batch, lanes: Lanes) -> None:
        sizes, at, threads = lanes.each(fourth(batch, lanes)), sources(batch, lanes), lanes.threads
        if is_predicate:
            sizes = np.where(sizes, 0, size_bytes)
        if sizes.max() > size_bytes:
            thread = int(threads[sizes.argmax()])
            raise Fault(f"a copy of {size_bytes} bytes cannot read {sizes.max()}", thread=thread)
        data, full = np.zeros((lanes.count, size_bytes), np.uint8), sizes == size_bytes
        data[full] = batch.memory.load(whole, threads[full], at[full])
        if (partial := ~full & (sizes > 0)).any():
            if (misaligned := partial & (at % size_bytes != 0)).any():
                raise Fault(f"read of {size_bytes} bytes is misaligned", thread=int(threads[misaligned][0]))
            rows, columns = np.nonzero(partial[:, None] & (np.arange(size_bytes) < sizes[:, None]))
            data[rows, columns] = batch.memory.load(part, threads[rows], at[rows] + columns.astype(np.uint64))[:, 0]
        batch.memory.store(store, threads, targets(batch, lanes), data)
        batch.copies.issue(lanes, op.at)

    return run


@instruction("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def _group(op: Operation) -> Run:
    commits, waits = not op.name.endswith("wait_group"), not op.name.endswith("commit_group")
    left_pending = 0 if commits else op.constant(0)

    def run(batch: Batch, lanes: Lanes) -> None:
        if commits:
            batch.ordering.commit_group(lanes, Queue.COPY)
            batch.copies.commit(lanes)
        if waits:
            batch.ordering.wait_group(lanes, Queue.COPY, left_pending)
            batch.copies.wait(lanes, left_pending)

    return run


@instruction("cp.async.mbarrier.arrive")
def _arrive(op: Operation) -> Run:
    """Without `.noinc` the mbarrier first expects one more arrival, which cancels this one."""
    op.require("b64")
    count, numbers = int(bool(op.take("noinc"))), mbarrier_numbers(op, 0, op.space() & Space.SHARED)

    def run(batch: Batch, lanes: Lanes) -> None:
        batch.mbarriers.arrive_after_copies(lanes, numbers(batch, lanes), count, op.site)
        batch.copies.hand_over(lanes)

    return run
