"""The loops, ready to run. Iterations that are independent run side by side, in chunks that bound the memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

import numpy as np

from texpr_mlir.dialect.ops import Kind
from texpr_mlir.reference import lanes
from texpr_mlir.reference.lanes import Lanes, both, dense
from texpr_mlir.reference.machine import Machine, Step
from texpr_mlir.reference.races import Watch
from texpr_mlir.reference.reductions import Product
from texpr_mlir.reference.scalars import FUNCTIONS
from texpr_mlir.reference.steps import Compute, Read, Write

LANES = 2**20
ELEMENTS = 2**24  # In the `let`s of all lanes together.
_UNKNOWN_EXTENT = 1024  # A guess, for a `let` whose extent is computed inside the loop.


@dataclass
class Body:
    """`lets` has the extents of every `let` inside, however deep: a slot, or None if that is set inside too."""

    steps: Sequence[Step]
    lets: Sequence[Sequence[int | None]] = ()

    def room(self, m: Machine) -> int:
        """How many iterations can run side by side."""
        sizes = (prod(_UNKNOWN_EXTENT if s is None else m.greatest(m.slots[s]) for s in let) for let in self.lets)
        return max(1, min(LANES, ELEMENTS // max(1, sum(sizes))) // m.lane_count)


def _within(index: Lanes, count: Lanes) -> Any:
    return None if type(count) is int else dense(index) < dense(count)


def _chunks(extents: Sequence[int], room: int) -> Iterator[tuple[tuple[int, int], ...]]:
    """Boxes of at most `room` points that cover `extents`, as a start and a length for each dimension."""
    pieces = []
    for extent in reversed(extents):
        length = min(extent, room)
        room //= length
        pieces.append([(start, min(length, extent - start)) for start in range(0, extent, length)])
    return product(*reversed(pieces))


@dataclass
class Par:
    extents: Sequence[int]
    indices: Sequence[int]
    body: Body
    names: Sequence[str] = ()
    watched: Sequence[int] = ()  # Buffers on which a race could not have been found at build.

    def run(self, m: Machine) -> None:
        counts = m.get(self.extents)
        extents = list(map(m.greatest, counts))
        if 0 in extents:
            return
        depth, outer_watches = len(m.axes), m.watches
        watches = [Watch(buffer, self.names, extents) for buffer in m.get(self.watched)]
        m.watches = outer_watches + watches
        for chunk in _chunks(extents, self.body.room(m)):
            # The last index gets the axis that is closest in memory.
            indices = [m.new_index(start, length) for start, length in reversed(chunk)][::-1]
            active, iteration = None, 0
            for slot, index, count, extent in zip(self.indices, indices, counts, extents, strict=True):
                m.slots[slot] = index
                active = both(active, _within(index, count))
                if watches:
                    iteration = lanes.add(lanes.multiply(iteration, extent), index)
            for watch in watches:
                watch.iteration = iteration
            with m.only(active) as any_lane:
                if any_lane:
                    m.run(self.body.steps)
            del m.axes[depth:]
        m.watches = outer_watches
        for watch in watches:
            watch.check()


@dataclass
class Seq:
    """A loop that only adds to, or otherwise combines into, what is outside it `is_reduction`, and needs no order."""

    bounds: Sequence[int]
    index: int
    body: Body
    until: Read | None = None
    is_reduction: bool = False
    _widths: dict[tuple[int, ...], int] = field(default_factory=dict)

    def run(self, m: Machine) -> None:
        lower, upper, step = m.get(self.bounds)
        count = lanes.subtract(upper, lower)
        if not (type(step) is int and step == 1):
            count = lanes.as_index(FUNCTIONS[Kind.CDIV](dense(count), dense(step)))
        total, done, depth = m.greatest(count), 0, len(m.axes)
        room = self.body.room(m) if self.is_reduction else 1
        # With no mask and no branch, the sizes of the values do not depend on data, so one chunk can measure them.
        # In a product of matrices they are far smaller than the lanes, which allows far longer chunks.
        is_plain = self.is_reduction and m.mask is None and type(count) is int and room < total and self._is_straight()
        shape = tuple(m.axes)
        if is_plain:
            room = max(room, 2, 4 * LANES // self._widths.get(shape, 4 * LANES))
        going = None
        while done < total:
            if self.until:
                self.until.run(m)
                going = both(going, ~m.slots[self.until.result])
            length = min(room, total - done)
            number = m.new_index(done, length)
            m.slots[self.index] = lanes.add(lower, lanes.multiply(number, step))
            with m.only(both(going, _within(number, count))) as any_lane:
                if any_lane:
                    m.run(self.body.steps)
            del m.axes[depth:]
            if not any_lane:
                return
            if is_plain and shape not in self._widths:
                self._widths[shape] = self._width(m, depth)
                room = max(room, 4 * LANES // self._widths[shape])
            done += length

    def _is_straight(self) -> bool:
        return all(isinstance(step, Compute | Read | Write) for step in self.body.steps)

    def _width(self, m: Machine, depth: int) -> int:
        """The most elements that one iteration adds to any value or address of the last chunk."""
        widths = [1]
        for step in self.body.steps:
            slots = (
                step.starts if isinstance(step, Write) else [step.result] if isinstance(step, Compute | Read) else []
            )
            values = [value for value in m.get(slots) if type(value) is not Product]
            shape = np.broadcast_shapes(*map(lanes.shape_of, values))
            if len(shape) > depth:
                widths.append(m.lane_count if isinstance(step, Write) else prod(shape[1:]))
        return max(widths)


@dataclass
class While:
    """The condition region yields its flag, then the values that the body and the results get."""

    initial: Sequence[int]
    before: tuple[Sequence[int], Sequence[Step], Sequence[int]]  # Arguments, steps, yielded values.
    after: tuple[Sequence[int], Sequence[Step], Sequence[int]]
    results: Sequence[int]

    def run(self, m: Machine) -> None:
        carried, going, results = m.get(self.initial), None, None
        while True:
            with m.only(going):
                flag, *passed = self._region(m, self.before, carried)
            if results is None or going is None:
                results = passed
            else:
                results = [np.where(going, dense(new), dense(old)) for new, old in zip(passed, results, strict=True)]
            going = both(going, flag)
            with m.only(going) as any_lane:
                if not any_lane:
                    break
                carried = self._region(m, self.after, passed)
        for slot, value in zip(self.results, results, strict=True):
            m.slots[slot] = value

    @staticmethod
    def _region(
        m: Machine, region: tuple[Sequence[int], Sequence[Step], Sequence[int]], values: list[Any]
    ) -> list[Any]:
        arguments, steps, yielded = region
        for slot, value in zip(arguments, values, strict=True):
            m.slots[slot] = value
        m.run(steps)
        return m.get(yielded)
