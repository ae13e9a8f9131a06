"""Spread a team's tiles over its registers. Placing buffers asks which tiles could be; inference writes the answer.

Some layouts are fixed: by the user, by an instruction, or by a loop over the threads. A statement passes the layout of
its widest tile on to the others. Where nothing decides, neighbours in a row go to neighbouring threads.
"""

import math

from mlir import ir

from texpr_mlir.analysis.accesses import Access, accesses_to
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.analysis.placement import placement_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.instructions import is_trade
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import Edge, LetOp, Level, ParOp, Scope, SeqOp, defining_op
from texpr_mlir.dialect.scopes import iterations_of, launch_of, pars_around, target_of, team_of, threads_of
from texpr_mlir.dialect.structured import GenericOp, Map, Structured, structured_in
from texpr_mlir.dialect.traverse import ancestors, is_defined_in, nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout import standard
from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.layout.fragments import squarest_accumulator, warp_accumulator
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.targets.rules import mma
from texpr_mlir.targets.rules.fragments import by_width, is_unrolled_index
from texpr_mlir.targets.rules.ldmatrix import LDMATRIX
from texpr_mlir.targets.rules.rule import Declined, via_of
from texpr_mlir.targets.rules.tensor_cores import takes_from_registers
from texpr_mlir.transforms.tiles.units import Unit, tensor_unit_of

_REGISTER_SHARE = 0.85  # Of a thread's registers, the most that one tile may take.
_MAX_UNIFORM_ELEMENTS = 64

_Use = tuple[ir.Value, Map]  # An operand, which may be a window onto a tile.


def is_uniform(let: LetOp) -> bool:
    """Whether only the scalar code of the team writes the buffer, so that every thread can keep its own copy."""
    type_, team = let.result.type, team_of(let)
    if not type_.has_static_shape or math.prod(type_.shape) > _MAX_UNIFORM_ELEMENTS or let.layout_text is not None:
        return False
    writers = [access.op for access in accesses_to(let.result) if access.writes]
    return all(team_of(op) == team and not isinstance(op, GenericOp) and not is_trade(op) for op in writers)


def register_layouts(team: ParOp) -> dict[ir.Value, Layout | Declined]:
    """For each of the team's tiles that is in registers or has no level yet: its layout there, or why it has none.

    A tile with no level gives way where a statement could not use it in registers. One that the user put there stays,
    and `convert_layouts` sends it through shared memory for that statement.
    """
    lets = [let for let in nested(team, LetOp) if team_of(let) == team and let.level in (None, Level.REG)]
    surveyed = {let.result: _survey(let, team) for let in lets if not is_uniform(let)}
    declined = {tile: found for tile, found in surveyed.items() if isinstance(found, Declined)}
    statements = [s for s in structured_in(team) if not tensor_unit_of(s.op)] if surveyed else []
    while True:
        fixed = {tile: found for tile, found in surveyed.items() if not isinstance(found, Declined)}
        inference = _Inference(
            team, {tile: layout for tile, layout in fixed.items() if tile not in declined}, statements
        )
        if not (more := inference.out_of_reach() or inference.solve()):
            return {**inference.layouts, **declined}
        declined |= more


def layout_for_instruction(statement: Structured, tile: ir.Value, team: ParOp) -> Layout | None:
    """The layout in which the tensor cores take a product's sums or its left operand."""
    (warpgroups, spare), shape = divmod(threads_of(team), WARPGROUP_THREADS), tile.type.shape
    if tensor_unit_of(statement.op) is Unit.WGMMA and not spare and (layout := standard.accumulator(shape, warpgroups)):
        return layout
    if mma.decline_shape(statement):
        return None
    warps = threads_of(team) // WARP_THREADS
    # One product's sums become the next one's left operand without moving, if each warp holds whole rows.
    products = [other for other in structured_in(team) if tensor_unit_of(other.op)]
    chains = any(takes_from_registers(other, x) and _is_in_registers(x) for other in products for x in other.inputs)
    # So does a reduction along its rows need no other warp, which matters where every step has one.
    loops = [outer for outer in ancestors(statement.op) if isinstance(outer, SeqOp) and is_defined_in(tile, outer)]
    chains |= any(
        s.reduced and not tensor_unit_of(s.op) and s.output.type.rank == 1
        for loop in loops
        for s in structured_in(loop)
    )
    return (warp_accumulator(shape, warps) if chains else None) or squarest_accumulator(shape, warps)


def _is_in_registers(operand: ir.Value) -> bool:
    return isinstance(let := defining_op(operand), LetOp) and let.level is Level.REG


def _survey(let: LetOp, team: ParOp) -> Layout | Declined | None:
    """The layout that the tile must have, if any."""
    type_, is_chosen = let.result.type, let.level is Level.REG
    if not type_.has_static_shape or not (type_.rank or is_chosen):
        return Declined("its extents are not literals" if type_.rank else "threads share its one element")
    wishes, preferred, loaded, warps = {layout_of(let.result)}, None, None, threads_of(team) // WARP_THREADS
    for access in accesses_to(let.result):
        if not isinstance(access.op, GenericOp):
            if (not type_.rank or is_trade(access.op)) and team_of(access.op) == team:
                continue
            if (wish := _layout_of_threads(access, team)) is None:
                return Declined("an element of it does not stay with one thread")
            wishes.add(wish)
        elif team_of(access.op) != team:
            return Declined("other threads than its own use it")
        elif not is_chosen and (access.is_gather or access.buffer != let.result):
            return Declined("several threads need each of its elements")
        elif tensor_unit_of(access.op):
            statement = Structured.of(access.op)
            if not is_chosen and not access.writes:
                return Declined("the tensor cores read it")
            if access.writes or takes_from_registers(statement, let.result):
                preferred = preferred or layout_for_instruction(statement, let.result, team)
        elif access.writes and via_of(access.op) == LDMATRIX.name:
            loaded = warp_accumulator(type_.shape, warps) or squarest_accumulator(type_.shape, warps)
    if len(wishes := wishes - {None}) > 1:
        return Declined("different loops spread it over the threads in different ways")
    return next(iter(wishes), preferred or loaded)


def _layout_of_threads(access: Access, team: ParOp) -> Layout | None:
    """The layout in which each thread of a loop holds the block of elements that it touches."""
    par, shape = pars_around(access.op)[0], access.root.type.shape
    one_each = par.scope is Scope.THREAD and team_of(par) == team and iterations_of(par) == threads_of(team)
    if not one_each or access.buffer != access.root or len(par.extents) != len(shape):
        return None
    blocks, facts = [], Facts(access.op)
    for index, subscript, thread, count, extent in zip(
        access.indices, access.op.subscripts, par.indices, par.extents, shape, strict=True
    ):
        blocks.append(block := extent // count)
        rest = index - Poly.atom(thread) * block
        reach = Interval(rest.offset, rest.offset)
        for atom in rest.atoms():
            if not is_unrolled_index(atom) or (factor := rest.coefficient(atom)) is None:
                return None
            reach += facts.interval(atom) * Interval(factor, factor)
        if block * count != extent or subscript.edge is not Edge.INSIDE or reach.low < 0 or reach.high >= block:
            return None
    return standard.dealt(par.extents, blocks, [1] * len(shape))


def _may_give_way(operand: ir.Value) -> bool:
    return root_of(operand).owner.level is None


class _Inference:
    def __init__(self, team: ParOp, tiles: dict[ir.Value, Layout | None], statements: list[Structured]):
        self._team, self._tiles = team, tiles
        self.layouts: dict[ir.Value, Layout] = {}
        self._meetings: list[tuple[Structured, list[_Use]]] = []  # Each statement's tiles, the leading one first.
        self._meetings_of: dict[ir.Value, list[list[_Use]]] = {tile: [] for tile in tiles}
        for statement in statements:
            positions = [n for n, operand in enumerate(statement.operands) if root_of(operand) in tiles]
            if uses := [(statement.operands[n], statement.maps[n]) for n in by_width(statement, positions)]:
                self._meetings.append((statement, uses))
            for operand, _ in uses:
                self._meetings_of[root_of(operand)].append(uses)

    def out_of_reach(self) -> dict[ir.Value, Declined]:
        """The tiles with no level whose elements a statement needs in other threads, whatever the layouts."""
        found = {}
        for statement, uses in self._meetings:
            held = set(uses[0][1])
            in_order = statement.combination is None and not held.isdisjoint(statement.reduced)
            for number, (operand, map_) in enumerate(uses):
                lacking = not held.issuperset([*map_, *statement.parallel]) or len(set(map_)) < len(map_)
                if _may_give_way(operand) and (lacking or (in_order and not number)):
                    found[root_of(operand)] = Declined("several threads need each of its elements")
        return found

    def solve(self) -> dict[ir.Value, Declined]:
        """Fill `layouts`, or give the tiles that must go."""
        self.layouts = {tile: layout for tile, layout in self._tiles.items() if layout is not None}
        for tile in list(self.layouts):
            self._pass_on(tile)
        # A thread that loops over a reduced dimension loads the least if its elements make a square.
        looping = {root_of(uses[0][0]) for s, uses in self._meetings if set(s.reduced) - set(uses[0][1])}
        for tile in sorted(self._tiles, key=lambda tile: (tile not in looping, -tile.type.rank)):
            if tile not in self.layouts:
                if (layout := self._first_choice(tile, is_square=tile in looping)) is None:
                    return {tile: Declined(f"its elements do not divide among {threads_of(self._team)} threads")}
                self.layouts[tile] = layout
                self._pass_on(tile)
        return self._too_large() or self._disagreeing()

    def _first_choice(self, tile: ir.Value, *, is_square: bool) -> Layout | None:
        shape, threads = list(tile.type.shape), threads_of(self._team)
        blocks = self._team.cluster if self._team.scope is Scope.CLUSTER else 1
        split = next((axis for axis, extent in enumerate(shape) if blocks > 1 and extent % blocks == 0), None)
        if split is not None:
            shape[split] //= blocks
        vector = VECTOR_BYTES // self._narrowest_bytes(tile)
        layout = standard.blocked(shape, threads) if is_square else standard.by_rows(shape, threads, vector)
        if layout is None and not _may_give_way(tile) and 0 not in shape:  # Spare threads hold copies.
            counts = (2**power for power in reversed(range(threads.bit_length())) if threads % 2**power == 0)
            layout = next(filter(None, (standard.by_rows(shape, count, vector) for count in counts)))
        return layout if layout is None or split is None else standard.over_blocks(layout, split, blocks)

    def _narrowest_bytes(self, tile: ir.Value) -> int:
        """Of the tile's elements, and those that it is loaded from or stored to."""
        statements = [s for s, uses in self._meetings if any(root_of(operand) == tile for operand, _ in uses)]
        peers = [operand for s in statements for operand in s.operands if operand.type.rank == tile.type.rank]
        return max(2, min(dtype_of(operand.type).size_bytes for operand in (tile, *peers)))

    def _window_layout(self, operand: ir.Value) -> Layout:
        return self.layouts[root_of(operand)].select(placement_of(operand).axes)

    def _pass_on(self, first: ir.Value) -> None:
        pending = [first]
        while pending:
            source = pending.pop()
            for uses in self._meetings_of[source]:
                known, known_map = next(use for use in uses if root_of(use[0]) == source)
                for operand, map_ in uses:
                    tile = root_of(operand)
                    if tile in self.layouts or operand.type.rank < tile.type.rank or not set(map_) <= set(known_map):
                        continue
                    layout = self._window_layout(known).select([known_map.index(d) for d in map_])
                    if (fitted := layout.resized(tile.type.shape)) is not None:
                        self.layouts[tile] = fitted
                        pending.append(tile)

    def _too_large(self) -> dict[ir.Value, Declined]:
        target, available = target_of(self._team), target_of(self._team).thread_registers
        if self._team.scope is not Scope.WARPGROUP:
            available = min(available, target.registers // launch_of(self._team).threads)
        free, found = int(available * _REGISTER_SHARE), {}
        for tile, layout in self.layouts.items():
            if (needed := layout.span(Axis.REGISTER) * max(1, dtype_of(tile.type).size_bytes // 4)) > free:
                found[tile] = Declined(f"it needs {needed} registers of each thread, and at most {free} are free")
        return found

    def _disagreeing(self) -> dict[ir.Value, Declined]:
        for _, [(leader, leading_map), *others] in self._meetings:
            spreads = dict(zip(leading_map, self._window_layout(leader).spreads(), strict=True))
            for operand, map_ in others:
                if self._window_layout(operand).spreads() == [spreads.get(dimension) for dimension in map_]:
                    continue
                free = [root_of(tile) for tile in (operand, leader) if _may_give_way(tile)]
                for tile in sorted(free, key=lambda tile: self._tiles[tile] is not None):
                    return {
                        tile: Declined("a statement pairs its elements with those of another tile in another order")
                    }
        return {}
