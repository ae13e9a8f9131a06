"""Carry out a statement on a register tile: each thread computes the elements that it holds."""

import math
from contextlib import ExitStack

from mlir import ir

from texpr_mlir.analysis.expressions import is_multiple, leaves
from texpr_mlir.analysis.placement import Overhang, placement_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import is_register_tile, layout_of
from texpr_mlir.dialect.ops import SeqOp
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.layout.algebra import Axis, Factor, Layout
from texpr_mlir.targets.nvvm import memory
from texpr_mlir.targets.nvvm.control import loop
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.rules.rule import Declined, Rule


def tile_positions(statement: Structured) -> list[int]:
    """Which of the operands are register tiles."""
    return [n for n, operand in enumerate(statement.operands) if is_register_tile(operand)]


def is_unrolled_index(leaf: object) -> bool:
    loop_op = leaf.owner.owner.opview if isinstance(leaf, ir.BlockArgument) else None
    return isinstance(loop_op, SeqOp) and loop_op.unroll


def _grain(factors: tuple[Factor, ...]) -> int:
    """The shortest run of a dimension of which every thread holds the same registers."""
    first = next((n for n, factor in enumerate(factors) if factor.axis is not Axis.REGISTER), len(factors))
    return math.prod(factor.extent for factor in factors[first:])


def decline_registers(statement: Structured) -> Declined | None:
    positions = tile_positions(statement)
    if not positions:
        return Declined("no operand is a register tile")
    first = statement.operands[positions[0]]
    layout, placement = layout_of(first), placement_of(first)
    assert layout is not None
    for position in positions:
        tile, map_ = statement.operands[position], statement.maps[position]
        name = buffer_name(tile)
        if sorted(map_) != statement.parallel or len(map_) != len(layout.dimensions):
            return Declined(f"an element of `{name}` would be needed by threads other than the one that holds it")
        if (layout_of(tile), map_, placement_of(tile).starts) != (
            layout,
            statement.maps[positions[0]],
            placement.starts,
        ):
            return Declined(f"`{name}` and `{buffer_name(first)}` spread their elements differently")
    for start, extent, factors in zip(placement.starts, first.type.shape, layout.dimensions, strict=True):
        fixed = all(map(is_unrolled_index, leaves(start))) and extent >= 0 and placement.overhang is Overhang.NONE
        if not fixed or not is_multiple(start, _grain(factors)) or extent % _grain(factors):
            return Declined(f"this window of `{buffer_name(first)}` is not the same registers in every thread")
    return None


class Fragment:
    """A thread's share of a statement: for each register that takes part, its place in the window."""

    def __init__(self, statement: Structured, kernel: Kernel):
        self._statement, self._kernel = statement, kernel
        self._tiles = tile_positions(statement)
        tile = statement.operands[self._tiles[0]]
        home, origin = memory.origin_of(kernel[tile])
        assert kernel.team is not None and home.layout is not None
        self.layout: Layout = home.layout
        self._axes = statement.maps[self._tiles[0]]
        self._start = [index.residue for index in origin]
        self._thread_part = self.layout.element({Axis.LANE: kernel.team.lane, Axis.WARP: kernel.team.warp})
        self.offsets = []
        for register in range(self.layout.span(Axis.REGISTER)):
            element = self.layout.element({Axis.REGISTER: register})
            offset = tuple(index - start for index, start in zip(element, self._start, strict=True))
            if all(0 <= index < extent for index, extent in zip(offset, tile.type.shape, strict=True)):
                self.offsets.append(offset)
        self._indices = {
            (axis, index): Int.of(self._thread_part[axis]) + index
            for axis in range(len(self._axes))
            for index in sorted({offset[axis] for offset in self.offsets})
        }
        self.reduced: dict[int, Int] = {}
        self._loaded: dict[tuple[int, tuple[Int, ...]], ir.Value] = {}

    def point(self, offset: tuple[int, ...]) -> list[Int]:
        known = {self._axes[axis]: self._indices[axis, index] for axis, index in enumerate(offset)} | self.reduced
        return [known[dimension] for dimension in range(self._statement.rank)]

    def element(self, position: int, offset: tuple[int, ...]) -> tuple[Int, ...]:
        """For a register tile the thread's own part is left out, as it does not change the register."""
        if position in self._tiles:
            return tuple(map(Int.of, offset))
        point = self.point(offset)
        return tuple(point[dimension] for dimension in self._statement.maps[position])

    def value(self, offset: tuple[int, ...]) -> ir.Value:
        """The output's new element. An input that several registers share is loaded once."""
        statement, elements = self._statement, list[ir.Value | None]()
        for position, operand in enumerate(statement.operands):
            key = (position, self.element(position, offset))
            if position == len(statement.inputs) and not statement.reads_output:
                elements.append(None)
                continue
            if key not in self._loaded:
                self._loaded[key] = memory.read(self._kernel[operand], key[1])
            elements.append(self._loaded[key])
        return self._kernel.evaluate(statement, elements, self.point(offset))


def _emit(statement: Structured, kernel: Kernel) -> None:
    fragment, extents = Fragment(statement, kernel), statement.extents
    with ExitStack() as loops:
        for dimension in statement.reduced:
            fragment.reduced[dimension] = loops.enter_context(loop(0, kernel[extents[dimension]]))
        for offset in fragment.offsets:
            value = fragment.value(offset)
            memory.write(kernel[statement.output], fragment.element(len(statement.inputs), offset), value)


REGISTERS = Rule("registers", decline_registers, _emit)
