"""The registers of every thread in a batch."""

import numpy as np

from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.types import Array, Type

# What a register holds before it is written: a NaN as any float, and no address.
POISON = {size: np.array([0x7FF97FF97FF97FF9 % 256**size], f"u{size}") for size in (1, 2, 4, 8)}


class Registers:
    """Each register keeps its values for the lanes that last used it, so straight-line code gathers nothing.

    The arrays that go in and come out are never changed. They may have any type of the register's width.
    """

    def __init__(self, types: list[Type], threads: int, live_threads: int):
        self.live_threads = live_threads
        self._threads = threads
        self._all: list[Array] = [POISON[type.size_bytes] if type.name != "pred" else _FALSE for type in types]
        self._values = list(self._all)
        self._lanes: list[Lanes | None] = [None] * len(types)
        self._unsaved = [False] * len(types)

    def read(self, number: int, lanes: Lanes) -> Array:
        if self._lanes[number] is not lanes:
            if self._unsaved[number]:
                self._save(number)
            everyone = self._all[number]
            self._values[number] = everyone if len(everyone) == 1 else everyone.take(lanes.threads)
            self._lanes[number] = lanes
        return self._values[number]

    def write(self, number: int, lanes: Lanes, values: Array) -> None:
        if lanes.count == self.live_threads:
            if len(values) == 1:
                self._all[number], self._values[number] = values, values
                self._lanes[number], self._unsaved[number] = lanes, False
                return
        elif self._unsaved[number] and self._lanes[number] is not lanes:
            self._save(number)
        self._values[number] = values
        self._lanes[number] = lanes
        self._unsaved[number] = True

    def _save(self, number: int) -> None:
        lanes, everyone = self._lanes[number], self._all[number]
        assert lanes is not None
        if len(everyone) == 1:
            everyone = self._all[number] = everyone.repeat(self._threads)
        everyone[lanes.threads] = self._values[number].view(everyone.dtype)
        self._unsaved[number] = False


_FALSE = np.zeros(1, bool)
