"""Global memory: the allocations, and the host's access to them."""

import mmap
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.machine.checker import Checker
from texpr_mlir.sim.ptx.spaces import GLOBAL_WINDOW, align
from texpr_mlir.sim.ptx.types import Array

MEMORY_BYTES = 80 * 2**30
# Addresses are never reused and allocations lie far apart, so that a stray access finds nothing.
_GAP_BYTES = 2**32
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


@dataclass(frozen=True)
class Allocation:
    """`written` holds 1 for each byte that has been."""

    base: int
    size_bytes: int
    data: Array
    written: Array


class GlobalMemory:
    def __init__(self) -> None:
        self.checker = Checker()
        self._allocations: dict[int, Allocation] = {}
        self._next = GLOBAL_WINDOW + _GAP_BYTES

    @property
    def free_bytes(self) -> int:
        return MEMORY_BYTES - sum(allocation.size_bytes for allocation in self._allocations.values())

    def allocate(self, size_bytes: int, shared: Array | None = None) -> int:
        """Raises MemoryError for what a real GPU could not hold. Pages cost nothing until they are touched.

        `shared` is memory that the host writes as it likes.
        """
        if size_bytes > self.free_bytes:
            raise MemoryError
        # An odd multiple of 256 has just the alignment that the driver promises.
        base = self._next + 256
        data, written = (_lazy_zeros(align(size_bytes + 1, 16)) for _ in range(2))
        if shared is not None:
            data, written[:] = shared, 1
        self._allocations[base] = Allocation(base, size_bytes, data, written)
        self._next += align(size_bytes, _GAP_BYTES) + _GAP_BYTES
        self.checker.call("sim_map", base, size_bytes, data.ctypes.data, written.ctypes.data)
        return base

    def free(self, address: int) -> None:
        if address not in self._allocations:
            raise Fault(f"{address:#x} is not the start of an allocation")
        self.checker.call("sim_unmap", address)
        del self._allocations[address]

    def free_all(self) -> None:
        for address in list(self._allocations):
            self.free(address)

    def span(self, address: int, size_bytes: int) -> tuple[Array, Array]:
        """Views of the bytes and of whether each has been written."""
        if not size_bytes:
            return np.empty(0, np.uint8), np.empty(0, np.uint8)
        allocation = self._nearest(address)
        if allocation is None or not 0 <= address - allocation.base <= allocation.size_bytes - size_bytes:
            raise Fault(f"a copy of {size_bytes} bytes is out of bounds, at {self.describe(address)}")
        start = address - allocation.base
        return allocation.data[start : start + size_bytes], allocation.written[start : start + size_bytes]

    def write(self, address: int, data: bytes) -> None:
        target, written = self.span(address, len(data))
        target[:], written[:] = np.frombuffer(data, np.uint8), 1

    def fill(self, address: int, element: bytes, count: int) -> None:
        target, written = self.span(address, len(element) * count)
        target.reshape(count, len(element))[:], written[:] = np.frombuffer(element, np.uint8), 1

    def read(self, address: int, size_bytes: int) -> bytes:
        """Bytes that were never written read as 0xFF, a NaN in every float type, so no answer is right by luck."""
        data, written = self.span(address, size_bytes)
        return (data if written.all() else np.where(written, data, np.uint8(0xFF))).tobytes()

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        for target, origin in zip(self.span(to, size_bytes), self.span(source, size_bytes), strict=True):
            target[:] = origin

    def describe(self, address: int) -> str:
        allocation = self._nearest(address)
        if allocation is None:
            return f"address {address:#x}, which is in no allocation"
        return f"byte {address - allocation.base} of an allocation of {allocation.size_bytes} bytes"

    def _nearest(self, address: int) -> Allocation | None:
        bases = list(self._allocations)
        at = bisect_right(bases, address + _GAP_BYTES // 2) - 1
        allocation = self._allocations[bases[at]] if at >= 0 else None
        return allocation if allocation and address < allocation.base + allocation.size_bytes + _GAP_BYTES else None


def _lazy_zeros(size_bytes: int) -> Array:
    if size_bytes < 2**20:
        return np.zeros(size_bytes, np.uint8)
    return np.frombuffer(mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE), np.uint8)
