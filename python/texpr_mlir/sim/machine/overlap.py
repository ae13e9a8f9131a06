"""Launches that may start before the one ahead of them has ended. PTX ISA, "griddepcontrol".

They still run in turn here, so each access is checked for what an overlap could do to it.
"""

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.machine.checker import Kind
from texpr_mlir.sim.ptx.spaces import Space, space_of
from texpr_mlir.sim.ptx.types import Array


class Overlap:
    """For one launch. `earlier` has some addresses that were written since the last launch that did not overlap.

    They are those of each instruction's first warp. Allocations would not do: one may hold inputs and results.
    """

    def __init__(self, earlier: set[int] | None):
        self._earlier = earlier
        self.written: set[int] = set()
        self._has_waited = earlier is None
        self._early: Array | None = None  # Which threads of the batch have not waited, if any.
        self._seen: set[int] = set()

    def begin_batch(self, threads: Array) -> None:
        if self._earlier is not None:
            self._early = np.zeros(int(threads[-1]) + 1, bool)
            self._early[threads] = True

    def wait(self, threads: Array) -> None:
        self._has_waited = True
        if self._early is not None:
            self._early[threads] = False
            self._early = self._early if self._early.any() else None

    def check(self, site: int, spaces: int, kind: int, threads: Array, addresses: Array, offset_bytes: int) -> None:
        if (self._early is None and site in self._seen) or not len(threads):
            return
        self._seen.add(site)
        if not spaces & Space.GLOBAL or space_of(int(addresses[0])) is not Space.GLOBAL:
            return
        if self._early is not None and (early := threads[self._early[threads]]).size:
            message = "this touches global memory before `griddepcontrol.wait`"
            raise Fault(message, "the kernel before it may still be running", thread=int(early[0]))
        first = {address + offset_bytes for address in addresses[:32].tolist()}
        if kind & Kind.WRITE:
            self.written |= first
        elif kind & Kind.READ_ONLY and not first.isdisjoint(self._earlier or ()):
            message = "this reads through the read-only cache what a kernel that it overlaps may write"
            raise Fault(message, "`griddepcontrol.wait` does not order `ld.global.nc`", thread=int(threads[0]))

    def check_end(self) -> None:
        if not self._has_waited:
            raise Fault("the kernel has no `griddepcontrol.wait`, so it may end before the one that it overlaps")
