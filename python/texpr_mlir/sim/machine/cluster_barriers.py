"""The one barrier of each cluster. PTX ISA, "barrier.cluster"."""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.machine.ordering import Channel, Ordering
from texpr_mlir.sim.ptx.types import Array

_ABSENT = -1


class ClusterBarriers:
    """A phase ends when every thread of the cluster that has not exited has arrived in it."""

    def __init__(self, cluster_warps: int, live: Array, ordering: Ordering):
        self._cluster_lanes = 32 * cluster_warps
        self._live = live
        self._ordering = ordering
        self._phase = np.zeros(len(live) // cluster_warps, np.int64)
        self._arrived_in = np.full(32 * len(live), _ABSENT, np.int64)

    def arrive(self, lanes: Lanes, *, relaxed: bool) -> None:
        if (again := self._arrived_in[lanes.threads] != _ABSENT).any():
            message = "a thread arrives at the cluster's barrier twice, with no wait between"
            raise Fault(message, thread=int(lanes.threads[again][0]))
        self._arrived_in[lanes.threads] = self._phase[lanes.threads // self._cluster_lanes]
        self._ordering.release(lanes.threads, self._keys(lanes.threads), relaxed=relaxed)

    def leave(self, lanes: Lanes) -> Array:
        """Which lanes may go on, as the phase in which they arrived is over."""
        phases = self._arrived_in[lanes.threads]
        if (absent := phases == _ABSENT).any():
            message = "a thread waits at the cluster's barrier, where it has not arrived"
            raise Fault(message, thread=int(lanes.threads[absent][0]))
        gone = (self._live[:, None] >> np.arange(32, dtype=np.uint32) & 1 == 0).reshape(len(self._phase), -1)
        here = self._arrived_in.reshape(gone.shape) == self._phase[:, None]
        self._phase += (here | gone).all(axis=1) & here.any(axis=1)
        released = phases < self._phase[lanes.threads // self._cluster_lanes]
        threads = lanes.threads[released]
        self._ordering.acquire(threads, self._keys(threads))
        self._arrived_in[threads] = _ABSENT
        return released

    def _keys(self, threads: Array) -> Array:
        """Some threads arrive in the next phase while others have yet to leave this one, so two clocks alternate."""
        return int(Channel.CLUSTER) + 2 * (threads // self._cluster_lanes) + self._arrived_in[threads] % 2
