"""Barriers, mbarriers and fences. PTX ISA, "Parallel Synchronization and Communication Instructions"."""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Reader, Run
from texpr_mlir.sim.isa.table import Step, instruction
from texpr_mlir.sim.isa.warps import aligned, among_members, converged
from texpr_mlir.sim.machine.access import Access
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import Kind
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.operands import Sink
from texpr_mlir.sim.ptx.spaces import Space
from texpr_mlir.sim.ptx.types import PRED, U32, U64, Array

_ZERO, _ONE = np.zeros(1, np.uint32), np.ones(1, np.uint32)
_MBARRIER_BYTES = np.array([0x7FFB7FFB7FFB7FFB], np.uint64)  # What one holds here: a NaN as any float.


def _nothing(batch: Batch, lanes: Lanes) -> None:
    """All that the instruction does is done by its gate."""


@instruction("bar", "barrier")
def _barrier(op: Operation) -> Step:
    op.take("cta")
    op.take("aligned")
    waits = op.require("sync", "arrive") == "sync"
    name, count = op.source(0, U32), op.source(1, U32) if len(op.operands) > 1 else None

    def arrive(batch: Batch, lanes: Lanes) -> None:
        batch.barriers.arrive(lanes, name(batch, lanes), count(batch, lanes) if count else None, waits=waits)

    def gate(batch: Batch, lanes: Lanes) -> Array:
        if arriving := lanes.where(converged(batch, lanes) & ~batch.barriers.has_arrived(lanes)):
            arrive(batch, arriving)
        return batch.barriers.leave(lanes)

    if waits:
        return Step(_nothing, gate, "other threads to arrive at the barrier")
    return Step(arrive, converged, "the rest of their warp")


@instruction("griddepcontrol", sm=90)
def _grid_dependency(op: Operation) -> Run:
    waits = op.require("wait", "launch_dependents") == "wait"
    return (lambda batch, lanes: batch.launch.overlap.wait(lanes.threads)) if waits else _nothing


@instruction("bar.warp.sync")
def _warp_barrier(op: Operation) -> Step:
    members = op.source(0, U32)
    return among_members(lambda batch, lanes: batch.ordering.meet_in_warps(lanes, members(batch, lanes)), members)


@instruction("fence", "membar")
def _fence(op: Operation) -> Run:
    op.take("sc", "acq_rel", "acquire", "release")
    is_far = op.require("cta", "cluster", "gpu", "gl", "sys") not in ("cta", "cluster")
    return lambda batch, lanes: batch.ordering.fence(lanes, is_far=is_far)


@instruction("fence.proxy.async", sm=90)
def _proxy_fence(op: Operation) -> Run:
    of_global = not op.take("shared::cta", "shared::cluster")

    def run(batch: Batch, lanes: Lanes) -> None:
        batch.ordering.proxy_fence(lanes, of_global=of_global)
        batch.mbarriers.fence_initialisation(lanes, of_whole_block=True)

    return run


@instruction("fence.mbarrier_init.release.cluster", sm=90)
def _initialisation_fence(op: Operation) -> Run:
    def run(batch: Batch, lanes: Lanes) -> None:
        batch.ordering.initialisation_fence(lanes)
        batch.mbarriers.fence_initialisation(lanes, of_whole_block=False)

    return run


@instruction("setmaxnreg", types=("u32",), sm=90)
def _setmaxnreg(op: Operation) -> Step:
    """A block's pool holds only what its own warps have given back, and `.inc` waits until that is enough."""
    op.ignore("sync", "aligned", "u32")
    grows, count = op.require("inc", "dec") == "inc", op.constant(0)
    if count % 8 or not 24 <= count <= 256:
        raise Fault(f"`setmaxnreg` takes a multiple of 8 from 24 to 256, not {count}")
    together = aligned(_nothing, warps=4).gate
    assert together is not None

    def gate(batch: Batch, lanes: Lanes) -> Array:
        limits, block_warps = batch.register_limits, batch.launch.grid.block_warps
        passing = lanes.each(together(batch, lanes))[lanes.warp_starts]
        for rows in np.flatnonzero(passing).reshape(-1, 4):
            first = int(lanes.warps[rows[0]])
            block, held = first - first % block_warps, int(limits[first])
            if count < held if grows else count > held:
                message = f"`setmaxnreg.{'inc' if grows else 'dec'}` cannot go from {held} registers to {count}"
                raise Fault(message, thread=32 * first)
            if limits[block : block + block_warps].sum() + 4 * (count - held) > block_warps * batch.entry_registers:
                passing[rows] = False
            else:
                limits[first : first + 4] = count
        return passing[lanes.rows]

    return Step(_nothing, gate, "the rest of their warpgroup, or for other warps to give back enough registers")


def name_mbarriers(batch: Batch, access: Access, threads: Array, addresses: Array) -> Array:
    """Their numbers. Naming one counts as an access, so it must be ordered after the `init`."""
    if access.kind & Kind.WRITE.value:
        batch.memory.store(access, threads, addresses, _MBARRIER_BYTES.repeat(len(threads)))
    elif (spoilt := batch.memory.load(access, threads, addresses).view(np.uint64)[:, 0] != _MBARRIER_BYTES).any():
        raise Fault("this mbarrier has not been initialised, or has been overwritten", thread=int(threads[spoilt][0]))
    return batch.mbarriers.numbers(threads, addresses)


def mbarrier_numbers(op: Operation, index: int, space: Space, kind: Kind = Kind.READ | Kind.STRONG) -> Reader:
    """Reads which mbarrier each lane names."""
    access, addresses = Access(op.at, space, kind, 8), op.addresses(index)
    return lambda batch, lanes: name_mbarriers(batch, access, lanes.threads, addresses(batch, lanes))


def _mbarrier(op: Operation, index: int, kind: Kind = Kind.READ | Kind.STRONG, reach: Space = Space.SHARED) -> Reader:
    op.require("b64")
    op.take("release", "acquire")
    op.take("cta", "cluster")
    return mbarrier_numbers(op, index, op.space() & reach, kind)


@instruction("mbarrier.init")
def _initialise(op: Operation) -> Run:
    numbers, count = _mbarrier(op, 0, Kind.WRITE | Kind.INITIALISES), op.source(1, U32)
    return lambda batch, lanes: batch.mbarriers.initialise(
        lanes, numbers(batch, lanes), lanes.each(count(batch, lanes))
    )


@instruction("mbarrier.inval")
def _invalidate(op: Operation) -> Run:
    numbers = _mbarrier(op, 0, Kind.WRITE)
    return lambda batch, lanes: batch.mbarriers.invalidate(lanes, numbers(batch, lanes))


@instruction("mbarrier.arrive")
def _arrive(op: Operation) -> Run:
    reach = Space.DISTRIBUTED if isinstance(op.operand(0), Sink) else Space.SHARED  # Another block gives no state.
    expects, write, numbers = op.take("expect_tx"), op.result(0, U64), _mbarrier(op, 1, reach=reach)
    last = op.source(2, U32) if len(op.operands) > 2 else lambda batch, lanes: _ONE

    def run(batch: Batch, lanes: Lanes) -> None:
        counts, sizes = (_ONE, last(batch, lanes)) if expects else (last(batch, lanes), _ZERO)
        write(batch, lanes, batch.mbarriers.arrive(lanes, numbers(batch, lanes), lanes.each(counts), lanes.each(sizes)))

    return run


@instruction("mbarrier.expect_tx", sm=90)
def _expect(op: Operation) -> Run:
    op.take("relaxed")
    numbers, sizes = _mbarrier(op, 0, reach=Space.DISTRIBUTED), op.source(1, U32)

    def run(batch: Batch, lanes: Lanes) -> None:
        batch.mbarriers.arrive(lanes, numbers(batch, lanes), lanes.each(_ZERO), lanes.each(sizes(batch, lanes)))

    return run


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def _wait(op: Operation) -> Run | Step:
    """`try_wait` may suspend a thread, and here it does so until the phase is over."""
    phase = op.source(2, U32 if op.take("parity") else U64)
    write, numbers = op.result(0, PRED), _mbarrier(op, 1)

    def test(batch: Batch, lanes: Lanes) -> Array:
        named = numbers(batch, lanes)
        complete = batch.mbarriers.is_complete(lanes, named, phase(batch, lanes))
        if passing := lanes.where(complete):
            batch.mbarriers.observe(passing, named[complete])
        return complete

    if op.name == "mbarrier.test_wait":
        return lambda batch, lanes: write(batch, lanes, test(batch, lanes))
    return Step(lambda batch, lanes: write(batch, lanes, np.ones(1, bool)), test, "a phase of the mbarrier to end")
