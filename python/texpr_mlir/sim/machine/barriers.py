"""The sixteen barriers of each block. PTX ISA, "bar, barrier"."""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.machine.ordering import Channel, Ordering
from texpr_mlir.sim.ptx.types import Array

_PER_BLOCK = 16
_WHOLE_BLOCK = -1
_ABSENT, _RELEASED = -1, -2


class Barriers:
    """Barriers count warps, whose lanes arrive together. One is numbered `16 * block + name`."""

    def __init__(self, blocks: int, block_warps: int, live: Array, ordering: Ordering):
        self._block_warps = block_warps
        self._live = live
        self._ordering = ordering
        self._arrived = np.zeros(blocks * _PER_BLOCK, np.int64)
        self._expected = np.zeros(blocks * _PER_BLOCK, np.int64)
        self._marks = np.zeros(blocks * _PER_BLOCK, np.int64)
        self._waiting_at = np.full(blocks * block_warps * 32, _ABSENT, np.int64)

    def has_arrived(self, lanes: Lanes) -> Array:
        return self._waiting_at[lanes.threads] != _ABSENT

    def arrive(self, lanes: Lanes, names: Array, thread_counts: Array | None, *, waits: bool) -> None:
        first = int(lanes.threads[0])
        if names.max() >= _PER_BLOCK:
            raise Fault(f"barrier {names.max()} does not exist; a block has {_PER_BLOCK}", thread=first)
        numbers = lanes.threads // (32 * self._block_warps) * _PER_BLOCK + names
        of_warps = numbers[lanes.warp_starts]
        if len(names) > 1 and (of_warps[lanes.rows] != numbers).any():
            raise Fault("the lanes of a warp name different barriers", thread=first)
        expected = np.full(lanes.warp_count, _WHOLE_BLOCK)
        if thread_counts is not None:
            if (wrong := thread_counts[(thread_counts % 32 != 0) | (thread_counts == 0)]).size:
                raise Fault(f"a barrier counts whole warps, not {wrong[0]} threads", thread=first)
            expected = lanes.each(thread_counts)[lanes.warp_starts] // 32
        message = "race at a barrier: nothing orders this arrival after its last use, so it may count in that one"
        self._ordering.require_after(lanes.threads[lanes.warp_starts], self._marks[of_warps], message)
        fresh = self._arrived[of_warps] == 0
        self._expected[of_warps[fresh]] = expected[fresh]
        if (self._warps_for(of_warps, expected) != self._warps_for(of_warps, self._expected[of_warps])).any():
            raise Fault("warps at one barrier disagree about how many threads it waits for", thread=first)
        self._arrived += np.bincount(of_warps, minlength=len(self._arrived))
        self._ordering.release(lanes.threads, numbers + int(Channel.BARRIER))
        if waits:
            self._waiting_at[lanes.threads] = numbers
        self._open()

    def leave(self, lanes: Lanes) -> Array:
        """Which lanes may go on, as their barrier has opened."""
        released = self._waiting_at[lanes.threads] == _RELEASED
        if not released.all():
            self._open()  # Warps that have exited since are no longer waited for.
            released = self._waiting_at[lanes.threads] == _RELEASED
        self._waiting_at[lanes.threads[released]] = _ABSENT
        return released

    def _warps_for(self, numbers: Array, expected: Array) -> Array:
        live_warps = np.count_nonzero(self._live.reshape(-1, self._block_warps), axis=1)
        return np.where(expected == _WHOLE_BLOCK, live_warps[numbers // _PER_BLOCK], expected)

    def _open(self) -> None:
        numbers = np.flatnonzero(self._arrived)
        arrived, expected = self._arrived[numbers], self._warps_for(numbers, self._expected[numbers])
        if (over := np.flatnonzero((arrived > expected) & (self._expected[numbers] != _WHOLE_BLOCK))).size:
            name, at = numbers[over[0]] % _PER_BLOCK, over[0]
            raise Fault(f"{32 * arrived[at]} threads arrive at barrier {name}, which waits for {32 * expected[at]}")
        opened = numbers[arrived >= expected]
        if not opened.size:
            return
        is_open = np.zeros(len(self._arrived) + 2, bool)  # The last two are for the negative states.
        is_open[opened] = True
        threads = np.flatnonzero(is_open[self._waiting_at])
        self._ordering.open_barriers(opened, self._marks)
        self._ordering.acquire(threads, self._waiting_at[threads] + int(Channel.BARRIER))
        self._ordering.forget(opened + int(Channel.BARRIER))
        self._waiting_at[threads] = _RELEASED
        self._arrived[opened] = 0
