"""The ops that hold no loop, ready to run. Their operands are numbers of slots."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from texpr_mlir.base.errors import Place
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.reference import lanes, memory, races
from texpr_mlir.reference.machine import Machine, Step
from texpr_mlir.reference.memory import Buffer, Target, Window
from texpr_mlir.reference.reductions import forced
from texpr_mlir.reference.scalars import COMBINERS, cast


@dataclass
class Compute:
    result: int
    function: Callable[..., Any]
    operands: Sequence[int]

    def run(self, m: Machine) -> None:
        m.slots[self.result] = self.function(*m.get(self.operands))


@dataclass
class Let:
    result: int
    name: str
    dtype: np.dtype
    extents: Sequence[int]

    def run(self, m: Machine) -> None:
        extents = m.get(self.extents)
        m.slots[self.result] = Buffer.new(self.name, self.dtype, extents, list(map(m.greatest, extents)), m.axes)


@dataclass
class Access:
    """What reads, windows and writes have in common."""

    base: int
    starts: Sequence[int]
    edges: Sequence[Edge]
    place: Place | None

    def locate(self, m: Machine, manner: int, pad: Any = None) -> Target:
        target = memory.locate(m.slots[self.base], m.get(self.starts), self.edges, pad, self.place, m.mask)
        for watch in m.watches:
            if watch.buffer is target.buffer:
                watch.record(target, manner, self.place)
        return target

    def lone_address(self, m: Machine) -> int | None:
        """The address, if there is one lane and its access is plain. Serial loops spend their time here."""
        buffer = m.slots[self.base]
        if m.axes or m.mask is not None or m.watches or type(buffer) is not Buffer:
            return None
        address = 0
        for slot, extent, stride in zip(self.starts, buffer.extents, buffer.strides, strict=True):
            index = m.slots[slot]
            if type(index) is not int or not 0 <= index < extent:
                return None
            address += index * stride
        return address


@dataclass
class Read(Access):
    result: int
    pad: int | None = None

    def run(self, m: Machine) -> None:
        if (address := self.lone_address(m)) is not None:
            m.slots[self.result] = m.slots[self.base].flat[address]
            return
        pad = None if self.pad is None else lanes.dense(m.slots[self.pad])
        m.slots[self.result] = memory.read(self.locate(m, races.READ, pad))


@dataclass
class Slice(Access):
    result: int
    extents: Sequence[int | None]
    pad: int | None

    def run(self, m: Machine) -> None:
        extents = [None if slot is None else m.slots[slot] for slot in self.extents]
        spans = list(zip(m.get(self.starts), extents, strict=True))
        pad = None if self.pad is None else lanes.dense(m.slots[self.pad])
        m.slots[self.result] = Window(m.slots[self.base], spans, self.edges, pad, self.place)


@dataclass
class Write(Access):
    value: int
    combiner: Kind | None
    atomic: bool = False

    @property
    def manner(self) -> int:
        return races.manner_of_write(self.combiner, atomic=self.atomic)

    def run(self, m: Machine) -> None:
        value = lanes.dense(m.slots[self.value])
        if (address := self.lone_address(m)) is None:
            memory.write(self.locate(m, self.manner), value, self.combiner, m.axes[::-1])
            return
        flat, value = m.slots[self.base].flat, forced(value)
        if self.combiner is not None:
            value = cast(COMBINERS[self.combiner](cast(flat[address], value.dtype), value), flat.dtype)
        flat[address : address + 1] = value


@dataclass
class If:
    """Each side is its steps, and the slots that it yields."""

    condition: int
    sides: Sequence[tuple[Sequence[Step], Sequence[int]]]
    results: Sequence[int]

    def run(self, m: Machine) -> None:
        condition = m.slots[self.condition]
        yielded = []
        for (steps, values), chosen in zip(self.sides, (condition, ~condition), strict=False):
            with m.only(chosen) as any_lane:
                if any_lane:
                    m.run(steps)
                    yielded.append(m.get(values))
        for result, *values in zip(self.results, *yielded, strict=False):
            m.slots[result] = values[0] if len(values) == 1 else np.where(condition, *map(lanes.dense, values))
