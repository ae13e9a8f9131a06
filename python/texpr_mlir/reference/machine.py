"""The state of a run: the value in each slot, and which lanes exist and are active."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, Protocol

import numpy as np

from texpr_mlir.reference.lanes import Affine, Lanes, both, dense
from texpr_mlir.reference.races import Watch


class Step(Protocol):
    def run(self, m: "Machine") -> None: ...


class Machine:
    def __init__(self, slots: list[Any]):
        self.slots = slots
        self.axes: list[int] = []  # The length of each loop's axis, outermost loop first.
        self.mask: Any = None
        self.watches: list[Watch] = []

    @property
    def lane_count(self) -> int:
        return prod(self.axes)

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            step.run(self)

    def get(self, slots: Sequence[int]) -> list[Any]:
        return [self.slots[slot] for slot in slots]

    def new_index(self, start: int, length: int) -> Lanes:
        """Add an axis, unless it would have one lane. Remove it with `del m.axes[depth:]`."""
        if length == 1:
            return start
        self.axes.append(length)
        return Affine(start, {len(self.axes) - 1: (1, length)})

    def greatest(self, count: Lanes) -> int:
        """Among the active lanes, and at least 0."""
        if type(count) is int:
            return max(count, 0)
        return int(np.max(dense(count) if self.mask is None else np.where(self.mask, dense(count), 0), initial=0))

    @contextmanager
    def only(self, condition: Any) -> Iterator[bool]:
        """Switch off the lanes where `condition` is false, and say whether any is left. None switches off none."""
        outer = self.mask
        if condition is None or condition.all():
            yield True
            return
        self.mask = both(outer, condition)
        try:
            yield bool(self.mask.any())
        finally:
            self.mask = outer
