"""Read and write elements of buffers at every level, through any chain of windows."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import Edge, Kind, Level
from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.targets.nvvm.atomics import atomic_load, atomic_store
from texpr_mlir.targets.nvvm.control import choose, when
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.instructions import opaque
from texpr_mlir.targets.nvvm.pointers import advance
from texpr_mlir.targets.nvvm.sharing import shared
from texpr_mlir.targets.nvvm.signless import compare, constant, integer, memory_type, register_type

_CHUNK_BYTES = 16
_Side = Callable[[], list[ir.Value]]


@dataclass(frozen=True, eq=False)
class Memory:
    level: Level
    pointer: ir.Value
    dtype: DType
    extents: tuple[Int, ...]
    layout: Layout | None = None  # None is dense and row-major.
    # An atomic update of a narrow element swaps its whole word, so it collides with any access to a neighbour.
    has_narrow_atomics: bool = False
    alignment_bytes: int = 1  # Of the pointer, where more is known than that its elements are aligned.
    strides: tuple[Int, ...] = ()  # Of a parameter that has its own.

    @property
    def unit_bytes(self) -> int:
        """What `offset` counts in. A swizzle acts on bytes."""
        return 1 if self.layout is not None and self.layout.swizzle_bytes else self.dtype.size_bytes

    def offset(self, element: Sequence[Int]) -> Int:
        if self.strides:
            return sum((index * stride for index, stride in zip(element, self.strides, strict=True)), Int.of(0))
        if self.layout is None:
            axes = zip(element, self.extents, strict=True)
            return reduce(lambda total, axis: total * axis[1] + axis[0], axes, Int.of(0))
        if self.layout.swizzle_bytes and self.dtype.size_bytes == 1 and element[-1].constant is None:
            # A swizzle moves whole chunks. If the chunk is known, the bytes in it share one address.
            first, last = (end - end % _CHUNK_BYTES for end in (element[-1].interval.low, element[-1].interval.high))
            if first == last and self.layout.has_runs(-1, _CHUNK_BYTES):
                return self.offset([*element[:-1], Int.of(first)]) + (element[-1] - first)
        plain = [index if index.constant is None else index.constant for index in element]  # Integers are quicker.
        offset = Int.of(self.layout.position(plain, Axis.REGISTER if self.level is Level.REG else Axis.MEMORY))
        return self.layout.swizzle(offset * self.dtype.size_bytes) if self.layout.swizzle_bytes else offset

    def address(self, element: Sequence[Int]) -> ir.Value:
        return self.at(self.offset(element))

    def at(self, offset: Int) -> ir.Value:
        def advanced() -> ir.Value:
            return advance(self.pointer, offset, memory_type(self.dtype) if self.unit_bytes > 1 else None)

        return shared(("address", self.pointer, offset.key), advanced)

    def as_loaded(self, stored: ir.Value) -> ir.Value:
        if self.dtype.is_packed:
            return arith.trunci(register_type(self.dtype), stored)
        return compare(Kind.NE, stored, 0) if self.dtype is DType.BOOL else stored

    def as_stored(self, value: ir.Value) -> ir.Value:
        return arith.extui(integer(8), value) if self.dtype.bits < 8 else value

    def load(self, address: ir.Value) -> ir.Value:
        return self.as_loaded(self.load_stored(address))

    def load_stored(self, address: ir.Value) -> ir.Value:
        if self.has_narrow_atomics:
            return self.as_stored(atomic_load(address, self.dtype))
        return llvm.LoadOp(memory_type(self.dtype), address, alignment=self.dtype.size_bytes).result

    def load_if(self, holds: ir.Value | None, type_: ir.Type, load: _Side, otherwise: _Side) -> ir.Value:
        if holds is None:
            return load()[0]
        [value] = choose(holds, [type_], load, otherwise)
        # LLVM would move the value's first use into the branch, where it waits for the load before the next can start.
        return opaque(value) if self.level is Level.GLOBAL else value

    def store(self, address: ir.Value, value: ir.Value) -> None:
        if self.has_narrow_atomics:
            atomic_store(address, value, self.dtype)
        else:
            llvm.StoreOp(self.as_stored(value), address, alignment=self.dtype.size_bytes)


@dataclass(frozen=True, eq=False)
class Window:
    base: "Buffer"
    starts: tuple[Int, ...]
    lengths: tuple[Int | None, ...]  # None drops the dimension.
    edges: tuple[Edge, ...]
    pad: ir.Value | None
    fault: Callable[[], None]  # Records an index out of bounds at this view's place.
    is_aligned_run: bool = False  # It lies along a row, a multiple of its length from the start of a dense tensor.

    @property
    def extents(self) -> tuple[Int, ...]:
        return tuple(length for length in self.lengths if length is not None)


Buffer = Memory | Window


@dataclass(frozen=True)
class Guard:
    """Where one of its tests fails, a read gives the pad value, or 0, and a write is dropped."""

    tests: tuple[ir.Value, ...]
    pad: ir.Value | None = None
    fault: Callable[[], None] | None = None


@dataclass(frozen=True, eq=False)
class Place:
    """An element of some memory. The first of its guards that fails says what happens in place of an access."""

    memory: Memory
    point: list[Int]
    guards: list[Guard]
    residue: tuple[int, int] = (0, 1)  # Its offset leaves the first of these when it is divided by the second.

    @cached_property
    def offset(self) -> Int:
        """Must first be asked for outside the branches of the guards."""
        offset, (residue, modulus) = self.memory.offset(self.point), self.residue
        is_news = offset.modulus % modulus and offset.offset % modulus == residue
        return replace(offset, modulus=math.lcm(offset.modulus, modulus)) if is_news else offset

    def address(self) -> ir.Value:
        return self.memory.at(self.offset)

    def _lone_address(self) -> Callable[[], ir.Value]:
        """For an access of this element alone. Call it outside the branches of the guards, and its result inside.

        From the start of its row, a column of 32 bits takes one instruction, and a sum of 64-bit offsets takes six.
        """
        home, offset = self.memory, self.offset
        is_spaced = bool(home.strides) and home.strides[-1].constant != 1
        if home.layout is not None or is_spaced or offset.bits < 64 or len(self.point) < 2:
            return self.address
        *outer, column = self.point
        if column.bits > 32 or column.constant is not None:
            return self.address
        row = home.address([*outer, Int.of(0)])
        return lambda: advance(row, column, memory_type(home.dtype))

    @cached_property
    def guarding(self) -> Hashable:
        """The same for places whose guards act alike."""
        if len({guard.pad for guard in self.guards}) == 1 and not any(guard.fault for guard in self.guards):
            return frozenset(test for guard in self.guards for test in guard.tests), self.guards[0].pad
        return tuple(self.guards)

    def read(self) -> ir.Value:
        home, address = self.memory, self._lone_address()
        sides = (lambda: [home.load_stored(address())]), (lambda: [home.as_stored(self.outside())])
        return home.as_loaded(home.load_if(all_hold(self.guards), memory_type(home.dtype), *sides))

    def outside(self) -> ir.Value:
        """What a read gives when some guard fails."""
        self.record_faults()
        zero = constant(0, register_type(self.memory.dtype))
        value = self.guards[-1].pad or zero
        for guard in reversed(self.guards[:-1]):
            pad = guard.pad or zero
            value = value if pad == value else arith.select(all_hold([guard]), value, pad)
        return value

    def modify(self, change: Callable[[Memory, ir.Value], None]) -> None:
        address = self._lone_address()
        with when(all_hold(self.guards)):
            change(self.memory, address())
        self.record_faults()

    def write(self, value: ir.Value) -> None:
        self.modify(lambda home, address: home.store(address, value))

    def record_faults(self) -> None:
        for number, guard in enumerate(self.guards):
            if guard.fault is not None:
                fails = arith.xori(all_hold([guard]), constant(1, integer(1)))
                with when(arith.andi(all_hold(self.guards[:number]), fails) if number else fails):
                    guard.fault()


def locate(buffer: Buffer, element: Sequence[Int], guards: list[Guard] | None = None) -> tuple[Memory, list[Int]]:
    """The memory behind a buffer, and where an element is in it. The guards on the way are added to `guards`."""
    point = list(element)
    while isinstance(buffer, Window):
        within = iter(point)
        point = [s if n is None else s + next(within) for s, n in zip(buffer.starts, buffer.lengths, strict=True)]
        for edge in (Edge.PAD, Edge.CHECK) if guards is not None else ():
            axes = zip(point, buffer.base.extents, buffer.edges, strict=True)
            tests = tuple(t for i, extent, own in axes if own is edge and (t := i.is_inside(extent)) is not None)
            if tests and guards is not None:
                guards.append(Guard(tests, buffer.pad) if edge is Edge.PAD else Guard(tests, fault=buffer.fault))
        buffer = buffer.base
    return buffer, point


def place_of(buffer: Buffer, element: Sequence[Int], outer: Sequence[Guard] = ()) -> Place:
    guards, residue = list(outer), (0, 1)
    if isinstance(buffer, Window) and buffer.is_aligned_run and element[0].constant is not None:
        residue = element[0].constant, buffer.extents[0].interval.high
    return Place(*locate(buffer, element, guards), guards, residue)


def record_faults(buffer: Buffer) -> None:
    """Those of the single indices of a window, for an access that makes no checks of its own."""
    while isinstance(buffer, Window):
        axes = zip(buffer.starts, buffer.base.extents, buffer.edges, strict=True)
        if tests := [t for i, extent, edge in axes if edge is Edge.CHECK and (t := i.is_inside(extent)) is not None]:
            with when(arith.xori(reduce(arith.andi, tests), constant(1, integer(1)))):
                buffer.fault()
        buffer = buffer.base


def origin_of(buffer: Buffer) -> tuple[Memory, list[Int]]:
    return locate(buffer, [Int.of(0)] * len(buffer.extents))


def read(buffer: Buffer, element: Sequence[Int]) -> ir.Value:
    return place_of(buffer, element).read()


def modify(buffer: Buffer, element: Sequence[Int], change: Callable[[Memory, ir.Value], None]) -> None:
    """Call `change` with the element's memory and address, unless the element is outside."""
    place_of(buffer, element).modify(change)


def write(buffer: Buffer, element: Sequence[Int], value: ir.Value) -> None:
    place_of(buffer, element).write(value)


def all_hold(guards: Sequence[Guard]) -> ir.Value | None:
    tests = list(dict.fromkeys(test for guard in guards for test in guard.tests))
    return reduce(lambda a, b: shared(("and", a, b), lambda: arith.andi(a, b)), tests) if tests else None
