"""Choose layouts for a team's tiles. Placing buffers asks which could be in registers; inference writes the answer."""

import math
from dataclasses import dataclass, field

from mlir import ir

from texpr_mlir.analysis.accesses import Access, accesses_to
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.products import as_product
from texpr_mlir.dialect.buffers import level_of, root_of
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import Edge, LetOp, Level, ParOp, Scope
from texpr_mlir.dialect.scopes import iterations_of, pars_around, target_of, team_of, threads_of
from texpr_mlir.dialect.structured import GenericOp, Structured, structured_in
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout import standard
from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.targets.architectures import WARPGROUP_THREADS
from texpr_mlir.targets.rules.registers import is_unrolled_index
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.products import suits_tensor_cores

_REGISTER_SHARE = 0.85  # Of a thread's registers, the most that one tile may take.
_MAX_UNIFORM_ELEMENTS = 64


def is_uniform(let: LetOp) -> bool:
    """Whether only the scalar code of the team writes the buffer, so that every thread can keep its own copy."""
    type_, team = let.result.type, team_of(let)
    if not type_.has_static_shape or math.prod(type_.shape) > _MAX_UNIFORM_ELEMENTS or let.layout_text is not None:
        return False
    writers = [access.op for access in accesses_to(let.result) if access.writes]
    return all(team_of(op) == team and not isinstance(op, GenericOp) for op in writers)


def shared_layout(let: LetOp) -> Layout:
    shape, size_bytes = let.result.type.shape, dtype_of(let.result.type).size_bytes
    accesses = [access for access in accesses_to(let.result) if isinstance(access.op, GenericOp)]
    readers, writers = [a for a in accesses if not a.writes], [a.op for a in accesses if a.writes]
    # A register tile is written a few columns of many rows at a time, which only a swizzle spreads over the banks.
    from_registers = any(level_of(x) is Level.REG for op in writers for x in Structured.of(op).inputs)
    if let.ring or from_registers or any(suits_tensor_cores(access.op) for access in readers):
        return standard.swizzled(shape, size_bytes) or standard.row_major(shape)
    for access in readers:
        statement = Structured.of(access.op)
        product = as_product(statement) if len(shape) == 2 and access.buffer == let.result else None
        # A thread loads its neighbouring rows or columns of one depth together.
        if product is not None and statement.maps[statement.operands.index(let.result)][1] == product.depth:
            return standard.column_major(shape, size_bytes)
    return standard.row_major(shape)


@dataclass
class _Class:
    """Tiles that meet in statements, and so must have one layout."""

    lets: list[LetOp]
    wishes: list[Layout] = field(default_factory=list)
    accumulates: bool = False


def register_layouts(team: ParOp) -> dict[ir.Value, Layout | Declined]:
    """For each of the team's tiles that is in registers or has no level yet: its layout there, or why it has none."""
    lets = [let for let in nested(team, LetOp) if team_of(let) == team and let.level in (None, Level.REG)]
    found: dict[ir.Value, Layout | Declined] = {}
    classes: dict[ir.Value, _Class] = {}
    for let in lets:
        if is_uniform(let):
            continue
        if isinstance(own := _survey(let, team), Declined):
            found[let.result] = own
        else:
            classes[let.result] = own
    for statement in structured_in(team):
        tiles = [
            (root_of(o), m) for o, m in zip(statement.operands, statement.maps, strict=True) if root_of(o) in classes
        ]
        for tile, map_ in tiles[:-1]:
            leader, leading_map = tiles[-1]
            if map_ != leading_map or tile.type.shape != leader.type.shape:
                found[tile] = Declined("a statement pairs its elements with those of another tile in another order")
            elif classes[tile] is not classes[leader]:
                _join(classes, classes[leader], classes[tile])
    for members in {id(members): members for members in classes.values()}.values():
        layout = _choose(members, team)
        for let in members.lets:
            found.setdefault(let.result, layout)
    return found


def _join(classes: dict[ir.Value, _Class], kept: _Class, other: _Class) -> None:
    kept.lets += other.lets
    kept.wishes += other.wishes
    kept.accumulates |= other.accumulates
    classes.update((let.result, kept) for let in other.lets)


def _survey(let: LetOp, team: ParOp) -> _Class | Declined:
    type_ = let.result.type
    if not type_.has_static_shape or not type_.rank:
        return Declined("its extents are not literals" if type_.rank else "threads share its one element")
    members = _Class([let], [layout] if (layout := layout_of(let.result)) else [])
    for access in accesses_to(let.result):
        if not isinstance(access.op, GenericOp):
            if (wish := _layout_of_threads(access, team)) is None:
                return Declined("an element of it does not stay with one thread")
            members.wishes.append(wish)
            continue
        statement = Structured.of(access.op)
        map_ = statement.maps[statement.operands.index(access.buffer)]
        windowed = access.buffer != let.result and let.level is None
        if windowed or team_of(access.op) != team or sorted(map_) != statement.parallel:
            return Declined("several threads need each of its elements")
        members.accumulates |= access.writes and suits_tensor_cores(access.op)
    return members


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


def _choose(members: _Class, team: ParOp) -> Layout | Declined:
    shape, threads, target = members.lets[0].result.type.shape, threads_of(team), target_of(team)
    if len(set(members.wishes)) > 1:
        return Declined("different loops spread it over the threads in different ways")
    layout = members.wishes[0] if members.wishes else None
    if layout is None and members.accumulates and threads % WARPGROUP_THREADS == 0:
        layout = standard.accumulator(shape, threads // WARPGROUP_THREADS)
    layout = layout or standard.blocked(shape, threads)
    if layout is None:
        return Declined(f"its elements do not divide among {threads} threads")
    widest_bytes = max(dtype_of(let.result.type).size_bytes for let in members.lets)
    needed = layout.span(Axis.REGISTER) * max(1, widest_bytes // 4)
    available = (
        target.thread_registers
        if team.scope is Scope.WARPGROUP
        else min(target.thread_registers, target.registers // threads)
    )
    if needed > available * _REGISTER_SHARE:
        return Declined(
            f"it needs {needed} registers of each thread, and at most {int(available * _REGISTER_SHARE)} are free"
        )
    return layout
