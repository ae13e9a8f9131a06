"""The mbarrier objects in shared memory. PTX ISA, "mbarrier"."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from texpr_mlir.sim.faults import Fault, Site
from texpr_mlir.sim.gpu import MOST_BLOCK_THREADS, WARP_THREADS
from texpr_mlir.sim.machine.checker import MBARRIER_SLOTS
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.machine.ordering import Channel, Ordering
from texpr_mlir.sim.ptx.spaces import RANK_SHIFT
from texpr_mlir.sim.ptx.types import Array

_LARGEST_COUNT = 2**20 - 1
_NO_MARK = np.zeros(1, np.int64)
_EARLY_COUNT = "race on an mbarrier: nothing orders this after the end of the last phase, so it may count in that one"
_EARLY_WAIT = "race on an mbarrier: this wait may come two phases early, and pass at once"
_LATE_WAIT = "race on an mbarrier: this phase may end before a warp's wait for the last one, which would then miss it"


@dataclass
class Mbarrier:
    """`slot` is its column in the block's clocks. `unawaited_copy` has its site and the phase that it counts in.

    `marks` stands for the ends of its last phase and of the one before, and `waits` holds when each warp last waited.
    """

    number: int
    slot: int
    expected: int
    pending: int
    unfenced_by: int | None
    pending_bytes: int = 0
    phase: int = 0
    observed: bool = True
    unawaited_copy: tuple[Site, int] | None = None
    marks: tuple[Array, Array] = (_NO_MARK, _NO_MARK)
    waits: Array = field(default_factory=lambda: np.zeros(MOST_BLOCK_THREADS // WARP_THREADS, np.uint32))


class Mbarriers:
    """An mbarrier is numbered by its block and its address in shared memory."""

    def __init__(self, block_lanes: int, cluster_blocks: int, ordering: Ordering):
        self._block_lanes = block_lanes
        self._cluster_blocks = cluster_blocks
        self._ordering = ordering
        self._objects: dict[int, Mbarrier] = {}
        self._slots: dict[int, int] = {}
        self._slots_used: Counter[int] = Counter()

    def numbers(self, threads: Array, addresses: Array) -> Array:
        ranks, offsets = np.divmod(addresses.astype(np.uint32), 1 << RANK_SHIFT)
        blocks = threads // self._block_lanes
        return (blocks - blocks % self._cluster_blocks + ranks << 32) + offsets

    def tag(self, mbarrier: Mbarrier) -> int:
        """What the checker calls an mbarrier, within its cluster."""
        return (mbarrier.number >> 32) % self._cluster_blocks * MBARRIER_SLOTS + mbarrier.slot

    def find(self, number: int, thread: int) -> Mbarrier:
        if number not in self._objects:
            raise Fault("this mbarrier has not been initialised", thread=thread)
        return self._objects[number]

    def _each(self, lanes: Lanes, numbers: Array) -> Iterator[tuple[Mbarrier, Array, int]]:
        """Each mbarrier named, the mask of the lanes that name it, and the first of them."""
        for number, first in zip(*np.unique(numbers, return_index=True), strict=True):
            thread = int(lanes.threads[first])
            yield self.find(int(number), thread), numbers == number, thread

    def initialise(self, lanes: Lanes, numbers: Array, counts: Array) -> None:
        for thread, number, count in zip(lanes.threads.tolist(), numbers.tolist(), counts.tolist(), strict=True):
            if not 1 <= count <= _LARGEST_COUNT:
                raise Fault(f"an mbarrier counts from 1 to {_LARGEST_COUNT} arrivals, not {count}", thread=thread)
            if number not in self._slots:
                self._slots[number] = self._slots_used[number >> 32]
                self._slots_used[number >> 32] += 1
            if self._slots[number] >= MBARRIER_SLOTS:
                raise Fault(f"the simulator allows a block {MBARRIER_SLOTS} mbarriers", thread=thread)
            self._objects[number] = Mbarrier(number, self._slots[number], count, count, thread)
        for channel in (Channel.MBARRIER_ARRIVALS, Channel.MBARRIER_PHASE):
            self._ordering.forget(numbers + int(channel))

    def invalidate(self, lanes: Lanes, numbers: Array) -> None:
        for mbarrier, _, _ in self._each(lanes, numbers):
            del self._objects[mbarrier.number]

    def fence_initialisation(self, lanes: Lanes, *, of_whole_block: bool) -> None:
        """Shows the async proxy the mbarriers that these lanes, or any in their blocks, have initialised."""
        unfenced = [(each, each.unfenced_by) for each in self._objects.values() if each.unfenced_by is not None]
        width = self._block_lanes if of_whole_block else 1
        fencers = set((lanes.threads // width).tolist()) if unfenced else set()
        for mbarrier, thread in unfenced:
            if thread // width in fencers:
                mbarrier.unfenced_by = None

    def arrive(self, lanes: Lanes, numbers: Array, counts: Array, expected_bytes: Array) -> Array:
        """Returns the phase that each lane arrives in."""
        if counts.any():
            self._ordering.release(lanes.threads, numbers + int(Channel.MBARRIER_ARRIVALS))
        return self._count_arrivals(lanes, numbers, counts, expected_bytes)

    def arrive_after_copies(self, lanes: Lanes, numbers: Array, count: int, site: Site) -> None:
        """Each lane's `cp.async`s so far end within the current phase, and then it makes `count` arrivals."""
        self._ordering.signal_copies(lanes.threads, keys := numbers + int(Channel.MBARRIER_ARRIVALS))
        self._ordering.release_progress(lanes.threads, keys)
        for mbarrier, _, _ in self._each(lanes, numbers):
            mbarrier.unawaited_copy = site, mbarrier.phase
        self._count_arrivals(lanes, numbers, np.full(lanes.count, count), np.zeros(lanes.count, np.int64))

    def _count_arrivals(self, lanes: Lanes, numbers: Array, counts: Array, expected_bytes: Array) -> Array:
        phases = np.empty(lanes.count, np.uint64)
        for mbarrier, chosen, thread in self._each(lanes, numbers):
            count = int(counts[chosen].sum())
            if count and not mbarrier.observed:
                raise Fault("arrival at an mbarrier whose last phase nobody has waited for", thread=thread)
            if count > mbarrier.pending:
                raise Fault(f"{count} arrivals at an mbarrier whose phase lacks {mbarrier.pending}", thread=thread)
            self._ordering.require_after(lanes.threads[chosen], mbarrier.marks[0], _EARLY_COUNT)
            phases[chosen] = mbarrier.phase
            mbarrier.pending -= count
            self._count_bytes(mbarrier, int(expected_bytes[chosen].sum()), thread)
        return phases

    def complete_copy(self, mbarrier: Mbarrier, size_bytes: int, threads: Array, site: Site) -> None:
        thread = int(threads[0])
        if mbarrier.unfenced_by is not None:
            note = "`fence.mbarrier_init` or `fence.proxy.async` must follow `mbarrier.init`"
            raise Fault("missing proxy fence: this copy may not see its mbarrier initialised", note, thread=thread)
        self._ordering.require_after(threads, mbarrier.marks[0], _EARLY_COUNT)
        self._ordering.release_progress(threads, np.full(len(threads), Channel.MBARRIER_ARRIVALS + mbarrier.number))
        mbarrier.unawaited_copy = site, mbarrier.phase
        self._count_bytes(mbarrier, -size_bytes, thread)

    def _count_bytes(self, mbarrier: Mbarrier, size_bytes: int, thread: int) -> None:
        mbarrier.pending_bytes += size_bytes
        if abs(mbarrier.pending_bytes) > _LARGEST_COUNT:
            raise Fault(f"an mbarrier cannot count {abs(mbarrier.pending_bytes)} bytes", thread=thread)
        if mbarrier.pending == mbarrier.pending_bytes == 0:
            mbarrier.phase, mbarrier.pending, mbarrier.observed = mbarrier.phase + 1, mbarrier.expected, False
            mbarrier.marks = _NO_MARK.copy(), mbarrier.marks[0]
            late = self._ordering.complete_phase(mbarrier.number, mbarrier.slot, mbarrier.marks[0], mbarrier.waits)
            if late is not None:
                raise Fault(_LATE_WAIT, f"that is warp {late} of the mbarrier's block", thread=thread)

    def is_complete(self, lanes: Lanes, numbers: Array, parities: Array) -> Array:
        """For each lane, whether the phase with its parity is over."""
        phases = np.empty(lanes.count, np.int64)
        for mbarrier, chosen, _ in self._each(lanes, numbers):
            phases[chosen] = mbarrier.phase
        return phases % 2 != parities % 2

    def observe(self, lanes: Lanes, numbers: Array) -> None:
        for mbarrier, chosen, _ in self._each(lanes, numbers):
            self._ordering.require_after(threads := lanes.threads[chosen], mbarrier.marks[1], _EARLY_WAIT)
            self._ordering.note_waits(threads, mbarrier.waits)
            mbarrier.observed = True
            if mbarrier.unawaited_copy and mbarrier.unawaited_copy[1] < mbarrier.phase:
                mbarrier.unawaited_copy = None
        self._ordering.acquire(lanes.threads, numbers + int(Channel.MBARRIER_PHASE))

    def check_nothing_in_flight(self) -> None:
        for mbarrier in self._objects.values():
            if mbarrier.unawaited_copy:
                message = "the block exits with no wait for this asynchronous copy, which uses its shared memory"
                raise Fault(message, site=mbarrier.unawaited_copy[0])
