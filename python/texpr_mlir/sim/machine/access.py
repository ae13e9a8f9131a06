"""A kernel's way to memory: each access is checked, and a fault is put into words."""

from collections.abc import Sequence

import numpy as np

from texpr_mlir.sim.binaries import pointer
from texpr_mlir.sim.faults import Fault, Site
from texpr_mlir.sim.machine.checker import UNTIL_MBARRIER, Atomic, Kind, Queue, Verdict, until
from texpr_mlir.sim.machine.grid import Grid
from texpr_mlir.sim.machine.memory import GlobalMemory
from texpr_mlir.sim.machine.overlap import Overlap
from texpr_mlir.sim.ptx.spaces import (
    LOCAL_WINDOW,
    PARAM_WINDOW,
    RANK_SHIFT,
    SHARED_START,
    SHARED_WINDOW,
    Space,
    space_of,
)
from texpr_mlir.sim.ptx.types import Array

_WAITS = {
    until(Queue.COPY): "`cp.async.wait_group`",
    until(Queue.BULK_READ): "`cp.async.bulk.wait_group`",
    until(Queue.BULK_WRITE): "`cp.async.bulk.wait_group` without `.read`",
    until(Queue.WGMMA): "`wgmma.wait_group`",
    UNTIL_MBARRIER: "a wait on its mbarrier",
}


class Access:
    """One instruction's way of touching memory. Addresses in `Space.DISTRIBUTED` alone are not generic."""

    def __init__(self, site: int, spaces: Space, kind: int, size_bytes: int, offset_bytes: int = 0):
        self.site = site
        self.spaces = int(spaces)
        self.kind = int(kind)
        self.size_bytes = size_bytes
        self.offset_bytes = offset_bytes


class MemoryPort:
    """In each call, `threads` and `addresses` (of `uint64`) are contiguous and equally long."""

    def __init__(
        self,
        memory: GlobalMemory,
        sites: Sequence[Site],
        grid: Grid,
        shared_bytes: int,
        cluster_blocks: int,
        overlap: Overlap,
    ):
        self._memory = memory
        self._overlap = overlap
        self._call = memory.checker.call
        self._sites = sites
        self._grid = grid
        self._shared_bytes = shared_bytes
        self._cluster_blocks = cluster_blocks

    def load(self, access: Access, threads: Array, addresses: Array, slot: int = 0) -> Array:
        """The bytes read, in a row for each address."""
        data = np.empty((len(threads), access.size_bytes), np.uint8)
        self._move(access, threads, addresses, slot, pointer(data))
        return data

    def store(self, access: Access, threads: Array, addresses: Array, data: Array, slot: int = 0) -> None:
        assert data.flags.c_contiguous and data.nbytes == len(threads) * access.size_bytes
        self._move(access, threads, addresses, slot, pointer(data))

    def atomic(
        self, access: Access, operation: Atomic, threads: Array, addresses: Array, values: Array, swaps: Array
    ) -> Array:
        """What each lane found in memory. Values go in and come out as unsigned integers."""
        old, swaps = values.astype(np.uint64), swaps.astype(np.uint64)
        self._run("sim_atomic", access, threads, addresses, operation, pointer(old), pointer(swaps))
        return old.astype(values.dtype)

    def check_exits(self) -> None:
        """At the end of a batch: no block may have left while another could still use its shared memory."""
        if self._call("sim_check_exits"):
            report = self._memory.checker.report
            message = "another block of the cluster may exit before this access to its shared memory"
            note = "that block must wait for it, as with a `barrier.cluster` at the end"
            raise Fault(message, note, thread=report.thread, site=self._sites[report.other_site])

    def _move(self, access: Access, threads: Array, addresses: Array, slot: int, data: int) -> None:
        self._run("sim_access", access, threads, addresses, slot, data)

    def _run(self, function: str, access: Access, threads: Array, addresses: Array, *rest: int) -> None:
        assert len(threads) == len(addresses) and addresses.itemsize == threads.itemsize == 8
        self._overlap.check(access.site, access.spaces, access.kind, threads, addresses, access.offset_bytes)
        lanes = len(threads), pointer(threads), pointer(addresses)
        how = access.offset_bytes, access.size_bytes, access.spaces, access.kind, access.site
        if verdict := self._call(function, *lanes, *how, *rest):
            raise self._fault(Verdict(verdict), access)

    def _fault(self, verdict: Verdict, access: Access) -> Fault:
        report = self._memory.checker.report
        space = space_of(report.address)
        memory = f"{(space.name or '').lower()} memory"
        this = f"{_verb(access.kind)} of {access.size_bytes} byte{'s' * (access.size_bytes > 1)}"
        where = f"it is at {self._describe(report.address)}"
        if verdict is Verdict.OUT_OF_BOUNDS:
            problem = "out of bounds" if space & access.spaces else f"given an address in {memory}, the wrong space"
            return Fault(f"{this} is {problem}", where, thread=report.thread)
        if verdict is Verdict.NOT_STARTED:
            note = "a `barrier.cluster` must come first"
            return Fault(f"{this} is in a block that may not have started", where, note, thread=report.thread)
        if verdict is Verdict.MISALIGNED:
            return Fault(f"{this} is misaligned", where, thread=report.thread)
        if verdict is Verdict.NEVER_WRITTEN:
            return Fault(f"{this} finds {memory} that was never written", where, thread=report.thread)
        earlier = _verb(report.other_kind)
        other = self._grid.name(32 * report.other_warp + report.other_lane)
        notes = [where, f"the earlier access is {self._sites[report.other_site]}, by {other}"]
        if verdict is Verdict.RACE:
            message = f"race in {memory}: nothing orders this {this} after another thread's {earlier}"
        elif verdict is Verdict.NOT_WAITED:
            message = f"{this} in {memory} comes before the wait for an asynchronous {earlier} of it"
            notes.append(f"that {earlier} lasts until {_WAITS[report.other_kind & 0x70]}")
        elif verdict is Verdict.NOT_READ_ONLY:
            message = f"this {this} goes through the read-only cache, and may miss a write by the same launch"
        else:
            message = f"missing proxy fence: this asynchronous {this} in {memory} follows an ordinary {earlier}"
            notes.append(f"a `fence.proxy.async` that covers {memory} must come between the two")
        return Fault(message, *notes, thread=report.thread)

    def _describe(self, address: int) -> str:
        space = space_of(address)
        if space is Space.SHARED:
            rank, offset = divmod(address - SHARED_WINDOW, 1 << RANK_SHIFT)
            block = self._memory.checker.report.thread // self._grid.block_lanes
            whose = "" if rank == block % self._cluster_blocks else f", in the block of rank {rank}"
            return f"byte {offset - SHARED_START} of the block's {self._shared_bytes} bytes of shared memory{whose}"
        if space is Space.LOCAL:
            return f"byte {address - LOCAL_WINDOW} of the thread's local memory"
        if space is Space.PARAM:
            return f"byte {address - PARAM_WINDOW} of the kernel's parameters"
        return self._memory.describe(address)


def _verb(kind: int) -> str:
    return ("atomic update" if kind & Kind.READ else "write") if kind & Kind.WRITE else "read"
