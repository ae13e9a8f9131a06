"""Read and write elements of buffers at every level, through any chain of windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from mlir import ir
from mlir.dialects import arith, llvm

from texpr_mlir.dialect.ops import Edge, Kind, Level
from texpr_mlir.dtypes import DType
from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.targets.nvvm.atomics import atomic_load, atomic_store
from texpr_mlir.targets.nvvm.control import choose, when
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.pointers import advance
from texpr_mlir.targets.nvvm.signless import compare, constant, integer, memory_type, register_type


@dataclass(frozen=True, eq=False)
class Memory:
    level: Level
    pointer: ir.Value
    dtype: DType
    extents: tuple[Int, ...]
    layout: Layout | None = None  # None is dense and row-major.
    # An atomic update of a narrow element swaps its whole word, so it collides with any access to a neighbour.
    has_narrow_atomics: bool = False

    def address(self, element: Sequence[Int]) -> ir.Value:
        if self.layout is None:
            offset = reduce(
                lambda total, axis: total * axis[1] + axis[0], zip(element, self.extents, strict=True), Int.of(0)
            )
        else:
            offset = self.layout.position(element, Axis.REGISTER if self.level is Level.REG else Axis.MEMORY)
            if self.layout.swizzle_bytes:
                return advance(self.pointer, self.layout.swizzle(Int.of(offset) * self.dtype.size_bytes))
        return advance(self.pointer, offset, memory_type(self.dtype))

    def load(self, address: ir.Value) -> ir.Value:
        if self.has_narrow_atomics:
            return atomic_load(address, self.dtype)
        value = llvm.LoadOp(memory_type(self.dtype), address, alignment=self.dtype.size_bytes).result
        return compare(Kind.NE, value, 0) if self.dtype is DType.BOOL else value

    def store(self, address: ir.Value, value: ir.Value) -> None:
        if self.has_narrow_atomics:
            atomic_store(address, value, self.dtype)
        else:
            value = arith.extui(integer(8), value) if self.dtype is DType.BOOL else value
            llvm.StoreOp(value, address, alignment=self.dtype.size_bytes)


@dataclass(frozen=True, eq=False)
class Window:
    base: "Buffer"
    starts: tuple[Int, ...]
    lengths: tuple[Int | None, ...]  # None drops the dimension.
    edges: tuple[Edge, ...]
    pad: ir.Value | None
    fault: Callable[[], None]  # Records an index out of bounds at this view's place.

    @property
    def extents(self) -> tuple[Int, ...]:
        return tuple(length for length in self.lengths if length is not None)


Buffer = Memory | Window


@dataclass(frozen=True)
class _Guard:
    holds: ir.Value
    edge: Edge
    window: Window


def locate(buffer: Buffer, element: Sequence[Int], guards: list[_Guard] | None = None) -> tuple[Memory, list[Int]]:
    """The memory behind a buffer, and where an element is in it. The first guard that fails says what happens."""
    point = list(element)
    while isinstance(buffer, Window):
        within = iter(point)
        point = [s if n is None else s + next(within) for s, n in zip(buffer.starts, buffer.lengths, strict=True)]
        for edge in (Edge.PAD, Edge.CHECK) if guards is not None else ():
            axes = zip(point, buffer.base.extents, buffer.edges, strict=True)
            tests = [test for i, extent, own in axes if own is edge and (test := i.is_inside(extent)) is not None]
            if tests and guards is not None:
                guards.append(_Guard(reduce(arith.andi, tests), edge, buffer))
        buffer = buffer.base
    return buffer, point


def origin_of(buffer: Buffer) -> tuple[Memory, list[Int]]:
    return locate(buffer, [Int.of(0)] * len(buffer.extents))


def read(buffer: Buffer, element: Sequence[Int]) -> ir.Value:
    guards: list[_Guard] = []
    memory, point = locate(buffer, element, guards)
    if not guards:
        return memory.load(memory.address(point))
    type_ = register_type(memory.dtype)

    def outside() -> list[ir.Value]:
        _record_faults(guards)
        pads = [g.window.pad if g.edge is Edge.PAD and g.window.pad else constant(0, type_) for g in guards]
        value = pads[-1]
        for guard, pad in reversed(list(zip(guards[:-1], pads, strict=False))):
            value = arith.select(guard.holds, value, pad)
        return [value]

    return choose(_all_hold(guards), [type_], lambda: [memory.load(memory.address(point))], outside)[0]


def modify(buffer: Buffer, element: Sequence[Int], change: Callable[[Memory, ir.Value], None]) -> None:
    """Call `change` with the element's memory and address, unless the element is outside."""
    guards: list[_Guard] = []
    memory, point = locate(buffer, element, guards)
    with when(_all_hold(guards) if guards else None):
        change(memory, memory.address(point))
    _record_faults(guards)


def reach(buffer: Buffer, element: Sequence[Int]) -> tuple[ir.Value, ir.Value | None]:
    """An element's address, and whether it is inside, which is None if that is certain. Records no fault."""
    guards: list[_Guard] = []
    memory, point = locate(buffer, element, guards)
    return memory.address(point), _all_hold(guards) if guards else None


def write(buffer: Buffer, element: Sequence[Int], value: ir.Value) -> None:
    modify(buffer, element, lambda memory, address: memory.store(address, value))


def _all_hold(guards: Sequence[_Guard]) -> ir.Value:
    return reduce(arith.andi, [guard.holds for guard in guards])


def _record_faults(guards: Sequence[_Guard]) -> None:
    for number, guard in enumerate(guards):
        if guard.edge is Edge.CHECK:
            fails = arith.xori(guard.holds, constant(1, integer(1)))
            with when(arith.andi(_all_hold(guards[:number]), fails) if number else fails):
                guard.window.fault()
