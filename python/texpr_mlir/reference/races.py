"""Find two iterations of a `par` that touch one element in ways that do not commute."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from texpr_mlir.base.errors import Place
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.reference.faults import fault
from texpr_mlir.reference.lanes import Lanes, dense
from texpr_mlir.reference.memory import Buffer, Target
from texpr_mlir.reference.scalars import COMBINERS

# A bit for each manner of access. Iterations may share an element if all touch it in one manner other than ASSIGN.
READ, ASSIGN, ATOMIC_ASSIGN = 1, 2, 4
_UPDATES = {kind: 8 << position for position, kind in enumerate(COMBINERS)}
_BATCH = 2**20


def manner_of_write(combiner: Kind | None, *, atomic: bool) -> int:
    return _UPDATES[combiner] if combiner is not None else ATOMIC_ASSIGN if atomic else ASSIGN


class Watch:
    """The accesses to one buffer in one run of a loop.

    A column of the log has an address, the first and last iteration to touch it, their manners, and the number of a
    place that writes it.
    """

    def __init__(self, buffer: Buffer, names: Sequence[str], extents: Sequence[int]):
        self.buffer, self._names, self._extents = buffer, names, extents
        self.iteration: Lanes = 0
        self._log: list[Any] = []
        self._merged = self._pending = 0
        self._places: dict[Place | None, int] = {}

    def record(self, target: Target, manner: int, place: Place | None) -> None:
        mask = True if target.mask is None else target.mask
        address, iteration, chosen = np.broadcast_arrays(dense(target.address), dense(self.iteration), mask)
        writer = -1 if manner == READ else self._places.setdefault(place, len(self._places))
        iteration = iteration[chosen]
        self._log.append(np.stack(np.broadcast_arrays(address[chosen], iteration, iteration, manner, writer)))
        self._pending += len(iteration) + 16  # An array has a cost of its own.
        if self._pending > max(_BATCH, self._merged):
            self.check()

    def check(self) -> None:
        log = np.concatenate(self._log, axis=1) if self._log else np.empty((5, 0), np.int64)
        if not log.size:
            return
        log = log[:, np.argsort(log[0])]
        starts = np.flatnonzero(np.diff(log[0], prepend=-1))
        merges = (np.minimum, np.minimum, np.maximum, np.bitwise_or, np.maximum)
        log = np.stack([merge.reduceat(row, starts) for merge, row in zip(merges, log, strict=True)])
        self._log, self._merged, self._pending = [log], log.shape[1], 0
        _, first, last, manners, _ = log
        races = (first != last) & ((manners == ASSIGN) | (manners & (manners - 1) != 0))
        if races.any():
            raise self._race(*map(int, log[:, np.argmax(races)]))

    def _race(self, address: int, first: int, last: int, manners: int, writer: int) -> Exception:
        position = []
        for stride in self.buffer.strides:
            index, address = divmod(address, stride)
            position.append(index)
        element = f"{self.buffer.name}{position or ''}"
        verb = "write" if manners == ASSIGN else "touch"
        return fault(
            list(self._places)[writer],
            f"race in a `par`: iterations {self._spell(first)} and {self._spell(last)} both {verb} `{element}`",
            "iterations may share an element only if all read it, or all update it with the same operator",
        )

    def _spell(self, iteration: int) -> str:
        indices = np.unravel_index(iteration, self._extents)
        return f"({', '.join(f'{name} = {index}' for name, index in zip(self._names, indices, strict=True))})"
