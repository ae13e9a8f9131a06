"""What the blocks of a cluster have in common. PTX ISA, "barrier.cluster", "st.async", "mapa" and "getctarank"."""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import Operation, Run, gather
from texpr_mlir.sim.isa.synchronisation import mbarrier_numbers
from texpr_mlir.sim.isa.table import Step, instruction
from texpr_mlir.sim.isa.warps import converged
from texpr_mlir.sim.machine.access import Access
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import UNTIL_MBARRIER, Kind
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.spaces import RANK_SHIFT, Space
from texpr_mlir.sim.ptx.types import U32

_RANK_BITS = 0xFF << RANK_SHIFT


@instruction("barrier.cluster.arrive", sm=90)
def _arrive(op: Operation) -> Run | Step:
    relaxed = op.take("release", "relaxed") == "relaxed"

    def run(batch: Batch, lanes: Lanes) -> None:
        batch.cluster_barriers.arrive(lanes, relaxed=relaxed)

    return Step(run, converged, "the rest of their warp") if op.take("aligned") else run


@instruction("barrier.cluster.wait", sm=90)
def _wait(op: Operation) -> Step:
    op.ignore("acquire", "aligned")
    waits_for = "other threads to arrive at the cluster's barrier"
    return Step(lambda batch, lanes: None, lambda batch, lanes: batch.cluster_barriers.leave(lanes), waits_for)


@instruction("st.async", sm=90)
def _store_async(op: Operation) -> Run:
    """The bytes move at once, and the checker keeps them from being used until the wait for their mbarrier."""
    op.take("weak")
    op.require("shared::cluster")
    op.require("mbarrier::complete_tx::bytes")
    count, type = int((op.take("v2", "v4") or "v1")[1:]), op.type()
    if type.size_bytes < 4 or len(op.elements(1)) != count:
        raise Fault(f"`{op.site.opcode}` takes {count} values, each of 32 or 64 bits")
    places, values = op.addresses(0), gather(op.elements(1), type)
    numbers = mbarrier_numbers(op, 2, Space.DISTRIBUTED, Kind.READ | Kind.STRONG | Kind.FOR_COPY)
    access = Access(op.at, Space.DISTRIBUTED, Kind.WRITE | Kind.FOR_COPY | UNTIL_MBARRIER, count * type.size_bytes)

    def run(batch: Batch, lanes: Lanes) -> None:
        named, at, data = numbers(batch, lanes), places(batch, lanes), values(batch, lanes)
        if (apart := batch.mbarriers.numbers(lanes.threads, at) >> 32 != named >> 32).any():
            raise Fault("a store and its mbarrier lie in different blocks", thread=int(lanes.threads[apart][0]))
        for number in np.unique(named).tolist():
            chosen = named == number
            threads = lanes.threads[chosen]
            mbarrier = batch.mbarriers.find(number, int(threads[0]))
            batch.memory.store(access, threads, at[chosen], data[chosen], batch.mbarriers.tag(mbarrier))
            batch.mbarriers.complete_copy(mbarrier, len(threads) * access.size_bytes, threads, op.site)

    return run


@instruction("mapa", types=("u32", "u64"), sm=90)
def _mapa(op: Operation) -> Run:
    op.take("shared::cluster")
    type = op.type()
    write, address, rank = op.result(0, type), op.source(1, type), op.source(2, U32)

    def run(batch: Batch, lanes: Lanes) -> None:
        # A rank beyond the cluster is a fault only once the address is used, as the compiler may hoist this.
        ranks = np.minimum(rank(batch, lanes), 0xFF).astype(type.dtype)
        write(batch, lanes, address(batch, lanes) & ~type.dtype.type(_RANK_BITS) | ranks << RANK_SHIFT)

    return run


@instruction("getctarank", types=("u32", "u64"), sm=90)
def _getctarank(op: Operation) -> Run:
    op.take("shared::cluster")
    return op.map(lambda address: address.astype(np.uint32) >> RANK_SHIFT, U32, op.type())
