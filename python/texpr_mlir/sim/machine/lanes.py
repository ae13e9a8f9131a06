"""A set of threads that step together, drawn from any warps and blocks of a batch."""

from functools import cached_property

import numpy as np

from texpr_mlir.sim.ptx.types import Array

_MOST_REMEMBERED_SETS = 128


class Lanes:
    """`threads` is sorted. Values for these lanes are arrays of `count` elements, or of one if all are the same.

    Equal sets are one object where that is cheap to arrange, as `Registers` is fastest when they are.
    """

    def __init__(self, threads: Array, known: "dict[bytes, Lanes]"):
        self.threads = threads
        self.count = len(threads)
        self._known = known

    def where(self, mask: Array) -> "Lanes | None":
        chosen = np.count_nonzero(mask)
        if chosen == len(mask):
            return self
        return self._intern(self.threads[mask]) if chosen else None

    def union(self, other: "Lanes | None") -> "Lanes":
        if other is None:
            return self
        return self._intern(np.sort(np.concatenate((self.threads, other.threads)), kind="stable"))

    def _intern(self, threads: Array) -> "Lanes":
        key = threads.astype(np.int32).tobytes()
        lanes = self._known.pop(key, None) or Lanes(threads, self._known)
        self._known[key] = lanes
        if len(self._known) > _MOST_REMEMBERED_SETS:
            del self._known[next(iter(self._known))]
        return lanes

    def each(self, values: Array) -> Array:
        """`values`, contiguous and with an element for every lane."""
        return np.ascontiguousarray(values) if len(values) == self.count else values.repeat(self.count, axis=0)

    @cached_property
    def lane(self) -> Array:
        """Each thread's place in its warp."""
        return (self.threads & 31).astype(np.uint32)

    @cached_property
    def warp_starts(self) -> Array:
        return np.flatnonzero(np.diff(self.threads >> 5, prepend=-1))

    @cached_property
    def warps(self) -> Array:
        """The warps that have a lane here."""
        return self.threads[self.warp_starts] >> 5

    @cached_property
    def warp_count(self) -> int:
        return len(self.warp_starts)

    @cached_property
    def whole_warps(self) -> bool:
        return self.count == 32 * self.warp_count

    @cached_property
    def rows(self) -> Array:
        """For each thread, the place of its warp in `warps`."""
        return np.searchsorted(self.warps, self.threads >> 5)

    @cached_property
    def present(self) -> Array:
        """For each of `warps`, the mask of its lanes that are here."""
        return self.ballot(np.ones(1, bool))

    def ballot(self, votes: Array) -> Array:
        return np.bitwise_or.reduceat(votes.astype(np.uint32) << self.lane, self.warp_starts)
