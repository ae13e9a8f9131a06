"""Reduce across threads: each combines its own terms, lanes trade sums, and warps and blocks meet in shared memory.

Every thread that needs a sum gets the same bits, in an order that the layout fixes. PTX ISA, "shfl.sync".
"""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from mlir import ir

from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Kind, Level, ParOp, Scope
from texpr_mlir.dialect.scopes import team_around, threads_of
from texpr_mlir.dialect.structured import Structured, structured_in
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout.algebra import Axis, Factor
from texpr_mlir.targets import group_reductions
from texpr_mlir.targets.nvvm import functions, lanes, memory, vectors
from texpr_mlir.targets.nvvm.control import loop, when
from texpr_mlir.targets.nvvm.indices import Int, delinearise
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.memory import Memory
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.nvvm.signless import constant, register_type
from texpr_mlir.targets.rules.fragments import Fragment, Offset, crossing, decline_fragments, tile_positions
from texpr_mlir.targets.rules.points import Body
from texpr_mlir.targets.rules.registers import any_changes
from texpr_mlir.targets.rules.relayout import decline_relayout, emit_relayout, is_relayout
from texpr_mlir.targets.rules.rule import Declined, Rule, via_of

_SCRATCH_ELEMENT_BYTES = 8


def _lanes_for(statement: Structured) -> int:
    """How many lanes share each element of a reduction of memory."""
    extents = statement.extents
    outputs, terms = ([extents[d] for d in dimensions] for dimensions in (statement.parallel, statement.reduced))
    if not all(isinstance(extent, int) for extent in outputs):
        return 1
    spare = threads_of(team_around(statement.op)) // max(1, math.prod(outputs))
    count = math.prod(terms) if all(isinstance(extent, int) for extent in terms) else WARP_THREADS
    return 2 ** (max(1, min(WARP_THREADS, spare, count)).bit_length() - 1)


def _decline(statement: Structured) -> Declined | None:
    if is_relayout(statement):
        return decline_relayout(statement)
    if not statement.reduced:
        return Declined("it is no reduction, nor a copy between register tiles")
    if statement.combination is None:
        return Declined("its terms must be combined in order")
    if tile_positions(statement):
        if declined := decline_fragments(statement):
            return declined
        return None if crossing(statement) else Declined("each thread holds all the terms that it needs")
    if team_around(statement.op).scope is Scope.CLUSTER:
        return Declined("a cluster shares only a reduction of register tiles")
    return None if _lanes_for(statement) > 1 else Declined("it has elements enough for every thread")


def _far_factors(statement: Structured) -> list[Factor]:
    return [factor for factor in crossing(statement) if factor.axis is not Axis.LANE]


def _scratch_elements(statement: Structured) -> int:
    """Of one team in one block."""
    far = _far_factors(statement) if via_of(statement.op) == SHUFFLE.name and tile_positions(statement) else []
    warps = math.prod(factor.extent for factor in far if factor.axis is Axis.WARP)
    return warps * math.prod(statement.output.type.shape) if far else 0


def scratch_bytes(launch: ParOp) -> int:
    """The shared memory in which a kernel's warps leave their sums. Each warp has an equal part of it."""
    warps = launch.threads // WARP_THREADS
    needs = [(s, count) for s in structured_in(launch) if (count := _scratch_elements(s))]
    each = max((-(-count * WARP_THREADS // threads_of(team_around(s.op))) for s, count in needs), default=0)
    return each * warps * _SCRATCH_ELEMENT_BYTES


def _has_sums_of_warpgroups(launch: ParOp) -> bool:
    return any(_scratch_elements(s) and team_around(s.op).scope is Scope.WARPGROUP for s in structured_in(launch))


class _Sums:
    def __init__(self, statement: Structured):
        assert statement.combination is not None
        self.kind, self.term = statement.combination
        self.dtype = dtype_of(statement.output.type)

    def identity(self) -> ir.Value:
        return constant(build.identity(self.kind, self.dtype), register_type(self.dtype))

    def combined(self, values: Sequence[ir.Value]) -> ir.Value:
        """As a tree, whose steps can overlap."""
        if len(values) == 1:
            return values[0]
        halves = [self.combined(values[: len(values) // 2]), self.combined(values[len(values) // 2 :])]
        return functions.apply(self.kind, halves, self.dtype, self.dtype)

    def across_lanes(self, value: ir.Value, factors: Sequence[Factor]) -> ir.Value:
        for factor in factors:
            for bit in range(factor.extent.bit_length() - 1):
                value = self.combined([value, lanes.exchange(value, factor.stride << bit)])
        return value

    def add_to(self, places: Sequence[memory.Place], values: Sequence[ir.Value]) -> None:
        vectors.write_all(places, [self.combined(pair) for pair in zip(vectors.read_all(places), values, strict=True)])


def _emit(statement: Structured, kernel: Kernel) -> None:
    if is_relayout(statement):
        emit_relayout(statement, kernel)
    elif tile_positions(statement):
        fragment = Fragment(statement, kernel)
        with when(None if _far_factors(statement) else any_changes(statement, fragment)):
            _reduce_tiles(statement, kernel, fragment, _Sums(statement))
    else:
        _reduce_memory(statement, kernel, _Sums(statement))


def _reduce_tiles(statement: Structured, kernel: Kernel, fragment: Fragment, sums: _Sums) -> None:
    extents = statement.extents

    def output_of(offset: Offset) -> Offset:
        return tuple(0 if d in statement.reduced else index for d, index in zip(fragment.axes, offset, strict=True))

    totals = {
        key: kernel.variable(register_type(sums.dtype)) for key in dict.fromkeys(map(output_of, fragment.offsets))
    }
    looped = [dimension for dimension in statement.reduced if dimension not in fragment.axes]
    fresh = set() if looped else set(totals)
    for total in totals.values() if looped else ():
        total.set(sums.identity())
    with ExitStack() as loops:
        for dimension in looped:
            fragment.reduced[dimension] = loops.enter_context(loop(0, kernel[extents[dimension]]))
        loops.enter_context(sharing())
        for batch in fragment.batches():
            terms: dict[Offset, list[ir.Value]] = {}
            for offset, term in zip(batch, fragment.values(batch, sums.term), strict=True):
                terms.setdefault(output_of(offset), []).append(term)
            for key, own in terms.items():
                totals[key].set(sums.combined(own if key in fresh else [totals[key].get(), sums.combined(own)]))
            fresh -= set(terms)
    near = [factor for factor in crossing(statement) if factor.axis is Axis.LANE]
    values = [sums.across_lanes(total.get(), near) for total in totals.values()]
    if _far_factors(statement):
        values = _across_warps(statement, kernel, fragment, dict(zip(totals, values, strict=True)), sums.combined)
    with when(fragment.is_writer()), sharing():
        sums.add_to(fragment.output_places(list(totals)), values)


def _across_warps(
    statement: Structured,
    kernel: Kernel,
    fragment: Fragment,
    sums: dict[Offset, ir.Value],
    combined: Callable[[Sequence[ir.Value]], ir.Value],
) -> list[ir.Value]:
    team, dtype, far = kernel.team, dtype_of(statement.output.type), _far_factors(statement)
    assert team is not None
    warps, blocks = ([factor for factor in far if factor.axis is axis] for axis in (Axis.WARP, Axis.BLOCK))
    first_warp = 0 if team.warpgroup is None else team.warpgroup * (team.threads // WARP_THREADS)
    part_bytes = scratch_bytes(kernel.launch) // (kernel.launch.threads // WARP_THREADS)
    first_bytes = kernel.scratch_offset_bytes + group_reductions.scratch_bytes(kernel.launch)
    shape = (*statement.output.type.shape, *(factor.extent for factor in warps))
    pointer = kernel.shared(Int.of(first_warp) * part_bytes + first_bytes)

    def digits(axis: Axis, factors: list[Factor]) -> list[Int]:
        return [fragment.positions[axis] // factor.stride % factor.extent for factor in factors]

    def slot(base: ir.Value, offset: Offset, warp: Sequence[Int | int]) -> memory.Place:
        point = fragment.point(offset)
        element = [*(point[dimension] for dimension in statement.maps[-1]), *map(Int.of, warp)]
        return memory.place_of(Memory(Level.SHARED, base, dtype, tuple(map(Int.of, shape))), element)

    team.synchronise()  # An earlier reduction's sums may still be being read.
    with when(fragment.is_first(statement.parallel, beside=warps, in_each_block=True)):
        for offset, value in sums.items():
            slot(pointer, offset, digits(Axis.WARP, warps)).write(value)
    team.synchronise()
    bases = [pointer]
    if blocks:
        first = fragment.positions[Axis.BLOCK] - sum(
            (d * f.stride for d, f in zip(digits(Axis.BLOCK, blocks), blocks, strict=True)), Int.of(0)
        )
        steps = itertools.product(*(range(0, f.extent * f.stride, f.stride) for f in blocks))
        bases = [lanes.in_block(pointer, first + sum(step)) for step in steps]
    every_warp = list(itertools.product(*(range(factor.extent) for factor in warps)))
    values = [combined([slot(base, offset, warp).read() for base in bases for warp in every_warp]) for offset in sums]
    # No block may exit while another reads its memory, and a warpgroup's reduction waits only for its own readers.
    if blocks or (team.warpgroup is None and _has_sums_of_warpgroups(kernel.launch)):
        team.synchronise()
    return values


def _reduce_memory(statement: Structured, kernel: Kernel, sums: _Sums) -> None:
    team, count, extents = kernel.team, _lanes_for(statement), [kernel[extent] for extent in statement.extents]
    assert team is not None
    outputs, terms = ([extents[d] for d in dimensions] for dimensions in (statement.maps[-1], statement.reduced))
    own, lane = team.thread // count, team.thread % count
    has_work = own.is_inside(math.prod(outputs, start=Int.of(1)))
    total = kernel.variable(register_type(sums.dtype))
    total.set(sums.identity())
    with when(has_work), loop(lane, math.prod(terms, start=Int.of(1)), count) as term, sharing():
        known = zip(
            (*statement.maps[-1], *statement.reduced),
            (*delinearise(own, outputs), *delinearise(term, terms)),
            strict=True,
        )
        point = [index for _, index in sorted(known, key=lambda item: item[0])]
        total.set(sums.combined([total.get(), *Body(statement, kernel).evaluate(sums.term, [point])]))
    value = sums.across_lanes(total.get(), [Factor(count, 1, Axis.LANE)])
    with when(has_work), when(lane.test(Kind.EQ, 0)):
        sums.add_to([memory.place_of(kernel[statement.output], delinearise(own, outputs))], [value])


SHUFFLE = Rule("shuffle", _decline, _emit)
