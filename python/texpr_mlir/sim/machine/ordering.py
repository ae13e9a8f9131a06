"""Tells the checker what orders one thread after another."""

from enum import IntEnum

import numpy as np

from texpr_mlir.sim.binaries import pointer
from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.machine.checker import Checker, Queue
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.types import Array


class Channel(IntEnum):
    """What a clock belongs to. A key is one of these plus a number that tells the block and the object."""

    BARRIER = 1 << 56
    WARP = 2 << 56
    MBARRIER_ARRIVALS = 3 << 56
    MBARRIER_PHASE = 4 << 56
    CLUSTER = 5 << 56


class Ordering:
    """`threads` and `keys` are contiguous arrays of `int64`, with a key for each thread."""

    def __init__(self, checker: Checker):
        self._call = checker.call
        self.releases = 0

    def release(self, threads: Array, keys: Array, *, relaxed: bool = False) -> None:
        self.releases += 1
        self._call("sim_release_fenced" if relaxed else "sim_release", len(threads), pointer(threads), pointer(keys))

    def signal_copies(self, threads: Array, keys: Array) -> None:
        self.releases += 1
        self._call("sim_signal_copies", len(threads), pointer(threads), pointer(keys))

    def acquire(self, threads: Array, keys: Array) -> None:
        self._call("sim_acquire", len(threads), pointer(threads), pointer(keys))

    def forget(self, keys: Array) -> None:
        self._call("sim_forget", len(keys), pointer(keys))

    def meet_in_warps(self, lanes: Lanes, members: Array) -> None:
        """Orders the lanes of each warp that give the same mask of `members`."""
        keys = int(Channel.WARP) + (lanes.threads >> 5 << 32) + members.astype(np.int64)
        self.release(lanes.threads, keys)
        self.acquire(lanes.threads, keys)
        self.forget(keys)

    def release_progress(self, threads: Array, keys: Array) -> None:
        self._call("sim_release_progress", len(threads), pointer(threads), pointer(keys))

    def open_barriers(self, numbers: Array, marks: Array) -> None:
        """A mark stands for the end of a phase. These barriers get new ones."""
        self._call("sim_open_barriers", len(numbers), pointer(numbers), Channel.BARRIER, pointer(marks))

    def complete_phase(self, number: int, slot: int, mark: Array, waits: Array) -> int | None:
        """Sets `mark`. Gives a warp of the block whose last wait, in `waits`, may not come before this."""
        self.releases += 1
        keys = Channel.MBARRIER_ARRIVALS + number, Channel.MBARRIER_PHASE + number
        warp = self._call("sim_complete_phase", number >> 32, slot, *keys, pointer(mark), pointer(waits))
        return None if warp < 0 else warp

    def note_waits(self, threads: Array, waits: Array) -> None:
        self._call("sim_note_waits", len(threads), pointer(threads), pointer(waits))

    def require_after(self, threads: Array, marks: Array, message: str) -> None:
        """Each thread must come after the end of its phase, or all after that of one."""
        if (early := self._call("sim_find_early", len(threads), pointer(threads), pointer(marks), len(marks) > 1)) >= 0:
            raise Fault(message, thread=early)

    def fence(self, lanes: Lanes, *, is_far: bool) -> None:
        self._call("sim_fence", lanes.count, pointer(lanes.threads), is_far)

    def initialisation_fence(self, lanes: Lanes) -> None:
        self._call("sim_init_fence", lanes.count, pointer(lanes.threads))

    def proxy_fence(self, lanes: Lanes, *, of_global: bool) -> None:
        self._call("sim_proxy_fence", lanes.count, pointer(lanes.threads), of_global)

    def commit_group(self, lanes: Lanes, queue: Queue) -> None:
        self._call("sim_commit_group", lanes.count, pointer(lanes.threads), queue)

    def wait_group(self, lanes: Lanes, queue: Queue, left_pending: int) -> None:
        self._call("sim_wait_group", lanes.count, pointer(lanes.threads), queue, left_pending)
