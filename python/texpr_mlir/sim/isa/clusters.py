"""What the blocks of a cluster have in common. PTX ISA, "barrier.cluster", "mapa" and "getctarank"."""

import numpy as np

from texpr_mlir.sim.isa.operation import Operation, Run
from texpr_mlir.sim.isa.table import Step, instruction
from texpr_mlir.sim.isa.warps import converged
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.spaces import RANK_SHIFT
from texpr_mlir.sim.ptx.types import U32

_RANK_BITS = 0xFF << RANK_SHIFT


@instruction("barrier.cluster.arrive", sm=90)
def _arrive(op: Operation) -> Run | Step:
    op.take("release")

    def run(batch: Batch, lanes: Lanes) -> None:
        batch.cluster_barriers.arrive(lanes)

    return Step(run, converged, "the rest of their warp") if op.take("aligned") else run


@instruction("barrier.cluster.wait", sm=90)
def _wait(op: Operation) -> Step:
    op.ignore("acquire", "aligned")
    waits_for = "other threads to arrive at the cluster's barrier"
    return Step(lambda batch, lanes: None, lambda batch, lanes: batch.cluster_barriers.leave(lanes), waits_for)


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
