"""Fill a shared tile from global memory without passing through registers. PTX ISA, "cp.async".

The statement is a copy, or any other that yields an element of a tensor or 0, as a gather does. In a `produce` its
copies are left in flight for the ring to wait for.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, mul

from mlir import ir
from mlir.dialects import arith, scf

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.runs import Change, Runs, has_global_runs, has_shared_runs
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of, level_of, root_of, windows_over
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import layout_for
from texpr_mlir.dialect.ops import (
    BarrierOp,
    Edge,
    ElemwiseOp,
    Kind,
    Level,
    ProduceOp,
    Scope,
    ViewOp,
    defining_op,
    literal_of,
)
from texpr_mlir.dialect.scopes import team_around, threads_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.traverse import ancestors, is_defined_in, is_pure, nested, statements
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.targets.nvvm import instructions, memory
from texpr_mlir.targets.nvvm.addresses import displaced
from texpr_mlir.targets.nvvm.control import when
from texpr_mlir.targets.nvvm.indices import Int, delinearise
from texpr_mlir.targets.nvvm.kernel import Kernel, Team
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.rules.points import Body
from texpr_mlir.targets.rules.rule import Declined, Rule, via_of

SIZES_BYTES = (16, 8, 4)
_SECTOR_BYTES = 32  # The least that global memory moves.
_MAX_COPIES = 64  # For each thread. They are all unrolled.


@dataclass(frozen=True, eq=False)
class Source:
    """Where the elements come from: the input at `position`, or what `read` reads, if `condition` holds."""

    buffer: ir.Value
    position: int | None = None
    read: ViewOp | None = None
    condition: ir.Value | None = None

    @property
    def views(self) -> list[ViewOp]:
        return [*([self.read] if self.read else []), *windows_over(self.buffer)]


def _is_zero(value: ir.Value | None) -> bool:
    return value is None or str(literal_of(value)) in ("0", "0.0")  # Not -0.0.


def source_of_fill(statement: Structured) -> Source | None:
    """Judged by the body alone, so that a schedule can ask before there are guards and layouts."""
    value, condition, lazy = statement.yielded, None, list[ir.OpView]()
    op = defining_op(value)
    if isinstance(op, ElemwiseOp) and op.kind is Kind.SELECT and _is_zero(op.operands[2]):
        condition, value = op.operands[:2]
    elif isinstance(op, scf.IfOp) and len(op.results) == 1:
        (*lazy, then_yield), (*_, else_yield) = (list(region.blocks[0]) for region in op.regions)
        condition, value = op.operands[0], then_yield.operands[0]
        lazy = [each for each in lazy if each != defining_op(value)]
        if not _is_zero(else_yield.operands[0]) or not all(map(is_pure, lazy)):
            return None
    if isinstance(read := defining_op(value), ViewOp) and is_defined_in(value, statement.op):
        source = Source(read.base, None, read, condition)
    elif value in (arguments := list(statement.body.arguments)[:-1]):
        source = Source(statement.operands[arguments.index(value)], arguments.index(value), None, condition)
    else:
        return None
    is_plain = not statement.reduced and not statement.reads_output and all(_is_zero(v.pad) for v in source.views)
    return source if is_plain and level_of(source.buffer) is Level.GLOBAL else None


def _reads_runs(statement: Structured, source: Source, dimension: int, length: int, facts: Facts) -> bool:
    runs = Runs(statement, dimension, length, facts)
    if source.condition is not None and runs.change(source.condition) is not Change.NONE:
        return False
    if source.read is None:
        map_ = statement.maps[source.position or 0]
        return map_.count(dimension) == 1 and has_global_runs(source.buffer, map_.index(dimension), length, facts)
    if not source.read.subscripts or runs.change(source.buffer) is not Change.NONE:
        return False
    *others, last = source.read.subscripts
    return (
        all(runs.change(subscript.start) is Change.NONE for subscript in others)
        and runs.change(last.start) is Change.COUNTS
        and (last.edge is Edge.INSIDE or runs.divides(extents_of(source.buffer)[-1]))
        and has_global_runs(source.buffer, len(others), length, facts)
    )


def copy_bytes(statement: Structured) -> int:
    """The most that one copy could move, whatever the layout of the tile. 0 if that is too little."""
    source, facts, type_ = source_of_fill(statement), Facts(statement.op), statement.output.type
    assert source is not None
    size_bytes = dtype_of(type_).size_bytes
    for run_bytes in (each for each in SIZES_BYTES if each >= size_bytes):
        length = run_bytes // size_bytes
        fitting = [d for d, extent in zip(statement.maps[-1], type_.shape, strict=True) if extent % length == 0]
        if length == 1 or any(_reads_runs(statement, source, d, length, facts) for d in fitting):
            return run_bytes
    return 0


def _run_of(statement: Structured, source: Source) -> tuple[int, int] | None:
    """The axis of the output along which the source is contiguous, and how many elements one copy moves."""
    output, facts = statement.output, Facts(statement.op)
    size_bytes, axes = dtype_of(output.type).size_bytes, range(output.type.rank)[::-1]
    for length in (each // size_bytes for each in SIZES_BYTES if each >= size_bytes):
        fitting = [a for a in axes if output.type.shape[a] % length == 0 and has_shared_runs(output, a, length)]
        reading = [a for a in fitting if _reads_runs(statement, source, statement.maps[-1][a], length, facts)]
        if reading or (fitting and length == 1):
            return (reading or fitting)[0], length
    return None


def _spread(statement: Structured, axis: int, length: int) -> list[int]:
    """How many threads lie along each axis of the output."""
    output, left = statement.output, threads_of(team_around(statement.op))
    runs, counts = list(output.type.shape), [1] * output.type.rank
    runs[axis] //= length
    # A copy that transposes has few neighbours along the source, so that a warp's lanes reach all the banks.
    limit = (
        left if length > 1 or has_shared_runs(output, axis, 2) else _SECTOR_BYTES // dtype_of(output.type).size_bytes
    )
    for each in (axis, *(other for other in reversed(range(len(runs))) if other != axis), axis):
        more = max(1, min(runs[each] // counts[each], left, limit))
        counts[each], left, limit = counts[each] * more, left // more, left
    return counts


def _thread_layout(statement: Structured) -> Layout | None:
    text = choice_of(statement.op, "spread")
    return layout_for(text, statement.output, statement.op) if isinstance(text, str) else None


def _deals_runs(layout: Layout, statement: Structured, axis: int, length: int) -> bool:
    """Whether it gives every element to one thread, and each thread whole runs."""
    last, threads = layout.dimensions[axis][-1:], threads_of(team_around(statement.op))
    has_runs = length == 1 or any(f.axis is Axis.REGISTER and f.extent % length == 0 for f in last)
    return has_runs and math.prod(layout.shape) == threads * layout.span(Axis.REGISTER)


def _share(statement: Structured, team: Team, axis: int, length: int) -> tuple[int, list[Int], list[tuple[int, ...]]]:
    """How many threads copy, where this one's first run starts, and where each of its runs does from there."""
    shape = statement.output.type.shape
    if (layout := _thread_layout(statement)) is not None:
        held = [layout.element({Axis.REGISTER: number}) for number in range(layout.span(Axis.REGISTER))]
        corners = itertools.product(*map(range, [0] * len(shape), shape, layout.shape))
        offsets = [tuple(map(add, corner, own)) for corner in corners for own in held if own[axis] % length == 0]
        return team.threads, list(map(Int.of, layout.element({Axis.WARP: team.warp, Axis.LANE: team.lane}))), offsets
    counts, order = _spread(statement, axis, length), sorted(range(len(shape)), key=lambda each: each == axis)
    lengths = [length if each == axis else 1 for each in range(len(shape))]
    places = delinearise(team.thread, [Int.of(counts[each]) for each in order])
    first = [places[order.index(each)] * lengths[each] for each in range(len(shape))]
    steps = map(mul, counts, lengths)
    return math.prod(counts), first, list(itertools.product(*map(range, [0] * len(shape), shape, steps)))


def _decline(statement: Structured) -> Declined | None:
    output, source = statement.output, source_of_fill(statement)
    if level_of(output) is not Level.SHARED or source is None:
        return Declined("it does not move elements of global memory, or zeros, to shared memory")
    if team_around(statement.op).scope is Scope.CLUSTER:
        return Declined("a whole cluster carries it out")
    if not output.type.has_static_shape or not output.type.rank or 0 in output.type.shape:
        return Declined("the tile must have literal extents")
    if (run := _run_of(statement, source)) is None:
        names = f"`{buffer_name(source.buffer)}` and `{buffer_name(output)}`"
        return Declined(f"nothing says that {names} have the same aligned runs of {SIZES_BYTES[-1]} bytes or more")
    if (layout := _thread_layout(statement)) is not None and not _deals_runs(layout, statement, *run):
        return Declined(f"the thread layout `{layout}` does not give each thread whole runs of {run[1]} elements")
    if (copies := math.prod(output.type.shape) // run[1] // math.prod(_spread(statement, *run))) > _MAX_COPIES:
        return Declined(f"each thread would make {copies} copies, and the limit is {_MAX_COPIES}")
    return None


def lands_later(op: ir.OpView) -> bool:
    """Whether a ring waits for this statement's copies. A barrier in the `produce` means that it needs them itself."""
    ring = root_of(op.operands[len(op.operands) - 1])
    holders = [outer for outer in ancestors(op) if isinstance(outer, ProduceOp) and ring in list(outer.operands)]
    return via_of(op) == CP_ASYNC.name and any(not nested(holder, BarrierOp) for holder in holders)


def _locate(
    statement: Structured, source: Source, point: Sequence[Int], kernel: Kernel
) -> tuple[ir.Value, ir.Value | None]:
    """The address of the element that a point yields, and whether it is to be read."""
    with sharing():
        place = Body(statement, kernel).place_at(point, source.read or source.position or 0, source.condition)
        return place.memory.address(place.point), memory.all_hold(place.guards)


def _emit(statement: Structured, kernel: Kernel) -> None:
    source, team, shape = source_of_fill(statement), kernel.team, statement.output.type.shape
    run = source and _run_of(statement, source)
    assert source and run and team
    threads, first, offsets = _share(statement, team, *run)
    size_bytes = run[1] * dtype_of(statement.output.type).size_bytes
    with when(team.thread.is_inside(Int.of(threads))):
        for offset in offsets:
            element = [index + further for index, further in zip(first, offset, strict=True)]
            tests = [t for i, n in zip(element, shape, strict=True) if (t := i.is_inside(Int.of(n))) is not None]
            with when(reduce(arith.andi, tests) if tests else None):
                point = [element[statement.maps[-1].index(dimension)] for dimension in range(statement.rank)]
                target = displaced(kernel[statement.output], first, offset)
                instructions.copy_async(target, size_bytes, *_locate(statement, source, point, kernel))
    siblings = statements(statement.op.operation.block)
    following = siblings[siblings.index(statement.op) + 1 :][:1]
    if not lands_later(statement.op) and not any(
        via_of(op) == CP_ASYNC.name and not lands_later(op) for op in following
    ):
        instructions.copies_commit()
        instructions.copies_wait(0)


CP_ASYNC = Rule("cp_async", _decline, _emit)
