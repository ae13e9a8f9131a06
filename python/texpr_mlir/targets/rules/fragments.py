"""A thread's share of a statement on register tiles.

The tile with the most dimensions leads: a thread works on the elements of it that it holds. Any other tile must spread
the dimensions that it has over the threads in the same way, and so is copied across the threads that share the rest.
"""

import math
from collections.abc import Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.analysis.expressions import is_multiple, leaves
from texpr_mlir.analysis.placement import Overhang, placement_of
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import is_register_tile, layout_of
from texpr_mlir.dialect.ops import Kind, Level, Scope, SeqOp
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.layout.algebra import THREAD_AXES, Axis, Factor, Layout
from texpr_mlir.targets.nvvm import memory, vectors
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.rules.points import Body
from texpr_mlir.targets.rules.rule import Declined

Offset = tuple[int, ...]  # Of an element in the leading window, without the thread's own part.

BATCH = 32  # The elements whose loads are in flight together.


def tile_positions(statement: Structured) -> list[int]:
    """Which of the operands are register tiles, the leading one first."""
    return by_width(statement, [n for n, operand in enumerate(statement.operands) if is_register_tile(operand)])


def by_width(statement: Structured, positions: Sequence[int]) -> list[int]:
    """Operands that have every dimension of the output come first, and among those the widest."""
    parallel = set(statement.maps[-1])
    return sorted(positions, key=lambda n: (not parallel.issubset(statement.maps[n]), -len(statement.maps[n])))


def is_unrolled_index(leaf: object) -> bool:
    loop_op = leaf.owner.owner.opview if isinstance(leaf, ir.BlockArgument) else None
    return isinstance(loop_op, SeqOp) and loop_op.unroll


def window_layout(tile: ir.Value) -> Layout:
    """The layout of the tile behind a window, with the dimensions that the window keeps."""
    layout = layout_of(tile)
    assert layout is not None
    return layout.select(placement_of(tile).axes)


def grain_of(factors: tuple[Factor, ...]) -> int:
    """The shortest run of a dimension of which every thread holds the same registers."""
    first = next((n for n, factor in enumerate(factors) if factor.axis is not Axis.REGISTER), len(factors))
    return math.prod(factor.extent for factor in factors[first:])


def decline_window(tile: ir.Value) -> Declined | None:
    placement, layout = placement_of(tile), layout_of(tile)
    assert layout is not None
    lengths = dict(zip(placement.axes, tile.type.shape, strict=True))
    for axis, (start, factors) in enumerate(zip(placement.starts, layout.dimensions, strict=True)):
        extent = lengths.get(axis, 1)
        fixed = all(map(is_unrolled_index, leaves(start))) and extent >= 0 and placement.overhang is Overhang.NONE
        if not fixed or not is_multiple(start, grain_of(factors)) or extent % grain_of(factors):
            return Declined(f"this window of `{buffer_name(tile)}` is not the same registers in every thread")
    return None


def disagreeing(statement: Structured) -> list[int]:
    """The register tiles that do not spread their elements as the leading one does."""
    leader, *others = tile_positions(statement)
    spreads = dict(zip(statement.maps[leader], window_layout(statement.operands[leader]).spreads(), strict=True))
    return [
        position
        for position in others
        if window_layout(statement.operands[position]).spreads() != [spreads.get(d) for d in statement.maps[position]]
    ]


def decline_fragments(statement: Structured) -> Declined | None:
    positions = tile_positions(statement)
    if not positions:
        return Declined("no operand is a register tile")
    leader, held = statement.operands[positions[0]], set(statement.maps[positions[0]])
    for position in positions:
        tile, map_ = statement.operands[position], statement.maps[position]
        if len(set(map_)) < len(map_) or not held.issuperset([*map_, *statement.parallel]):
            return Declined(f"an element of `{buffer_name(tile)}` would be needed by threads that do not hold it")
        if declined := decline_window(tile):
            return declined
    for position in disagreeing(statement):
        both = [f"`{buffer_name(tile)}` ({layout_of(tile)})" for tile in (statement.operands[position], leader)]
        return Declined(f"{' and '.join(both)} spread their elements differently")
    kept = window_layout(leader).select([statement.maps[positions[0]].index(d) for d in statement.parallel])
    if level_of(statement.output) is Level.SHARED and kept.span(Axis.BLOCK) > 1:
        return Declined(f"each block has its own `{buffer_name(statement.output)}`, and only a part of the tile")
    return None


def crossing(statement: Structured) -> list[Factor]:
    """The factors by which the leading tile spreads the reduced dimensions over threads."""
    leader = tile_positions(statement)[0]
    dimensions = zip(statement.maps[leader], window_layout(statement.operands[leader]).dimensions, strict=True)
    return [f for d, factors in dimensions if d in statement.reduced for f in factors if f.axis is not Axis.REGISTER]


def offsets_of(tile: ir.Value, kernel: Kernel) -> list[Offset]:
    """The elements of a window that a thread holds, in the order of its registers."""
    layout, origin, found = window_layout(tile), memory.origin_of(kernel[tile])[1], []
    start = [origin[axis].residue for axis in placement_of(tile).axes]
    for register in range(layout.span(Axis.REGISTER)):
        element = layout.element({Axis.REGISTER: register})
        offset = tuple(index - first for index, first in zip(element, start, strict=True))
        if all(0 <= index < extent for index, extent in zip(offset, tile.type.shape, strict=True)):
            found.append(offset)
    return found


class Fragment:
    """Use it inside `sharing`."""

    def __init__(self, statement: Structured, kernel: Kernel):
        self._statement, self._kernel, self._body = statement, kernel, Body(statement, kernel)
        self._tiles = tile_positions(statement)
        tile, team = statement.operands[self._tiles[0]], kernel.team
        assert team is not None
        self.layout, self.axes = window_layout(tile), statement.maps[self._tiles[0]]
        block = team.member if team.scope is Scope.CLUSTER else None
        self.positions = {Axis.LANE: team.lane, Axis.WARP: team.warp, Axis.BLOCK: block or Int.of(0)}
        self._thread_part = [Int.of(index) for index in self.layout.element(self.positions)]
        self.offsets = offsets_of(tile, kernel)
        self.reduced: dict[int, Int] = {}  # The index along each dimension that the leading tile does not have.

    def batches(self) -> list[list[Offset]]:
        return [self.offsets[first : first + BATCH] for first in range(0, len(self.offsets), BATCH)]

    def point(self, offset: Offset) -> list[Int]:
        known = {d: part + index for d, part, index in zip(self.axes, self._thread_part, offset, strict=True)}
        return [known[d] if d in known else self.reduced.get(d, Int.of(0)) for d in range(self._statement.rank)]

    def element(self, position: int, offset: Offset) -> list[Int]:
        """For a register tile the thread's own part is left out, as it does not change the register."""
        map_ = self._statement.maps[position]
        if position in self._tiles:
            return [Int.of(offset[self.axes.index(dimension)]) for dimension in map_]
        return self._body.element_at(position, self.point(offset))

    def values(self, offsets: Sequence[Offset], result: ir.Value | None = None) -> list[ir.Value]:
        """The output's new elements, or another value of the body."""
        points = [self.point(offset) for offset in offsets]
        wanted = self._statement.yielded if result is None else result
        return self._body.evaluate(wanted, points, lambda position, n: self.element(position, offsets[n]))

    def value(self, offset: Offset) -> ir.Value:
        return self.values([offset])[0]

    def output_places(self, offsets: Sequence[Offset]) -> list[memory.Place]:
        output, position = self._kernel[self._statement.output], len(self._statement.inputs)
        return [memory.place_of(output, self.element(position, offset)) for offset in offsets]

    def write(self, offsets: Sequence[Offset], values: Sequence[ir.Value]) -> None:
        vectors.write_all(self.output_places(offsets), values)

    def is_writer(self) -> ir.Value | None:
        """Of the threads that have the same elements for memory, only one writes them. None is true in all."""
        statement = self._statement
        if len(statement.inputs) in self._tiles:
            return None
        return self.is_first(statement.parallel, in_each_block=level_of(statement.output) is Level.SHARED)

    def is_first(
        self, dimensions: Sequence[int], beside: Sequence[Factor] = (), *, in_each_block: bool
    ) -> ir.Value | None:
        """Whether this is the first of the threads that agree in these dimensions, and in these further factors."""
        own = Layout((*self.layout.select([self.axes.index(d) for d in dimensions]).dimensions, tuple(beside)))
        tests = []
        for axis in (Axis.LANE, Axis.WARP) if in_each_block else THREAD_AXES:
            position = self.positions[axis]
            if own.count(axis) <= position.interval.high:
                tests.append(position.test(Kind.EQ, own.position(own.element({axis: position}), axis)))
        return reduce(arith.andi, tests) if tests else None
