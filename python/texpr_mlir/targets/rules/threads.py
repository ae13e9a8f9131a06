"""Deal the elements of a statement's output to the team's threads, neighbours to neighbours.

Where addresses are known to be aligned, a thread takes a vector's length of them along each operand's rows. In a
transpose that makes a square, which it turns over in its registers.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack

from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import is_register_tile
from texpr_mlir.dialect.ops import Level, Scope
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.nvvm import memory, vectors
from texpr_mlir.targets.nvvm.control import loop, when
from texpr_mlir.targets.nvvm.indices import Int, delinearise
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.nvvm.signless import register_type
from texpr_mlir.targets.rules.points import Body, Point
from texpr_mlir.targets.rules.rule import Declined, Rule

_LOADS_IN_FLIGHT = 16
_SHORT = 4
_MAX_ELEMENTS = 64  # Of one thread, at a time.


def _decline(statement: Structured) -> Declined | None:
    tile = next(filter(is_register_tile, statement.operands), None)
    return None if tile is None else Declined(f"`{buffer_name(tile)}` has its own layout over the threads")


def _emit(statement: Structured, kernel: Kernel) -> None:
    team, extents = kernel.team, [kernel[extent] for extent in statement.extents]
    assert team is not None
    thread, threads = team.thread, team.threads
    if team.scope is Scope.CLUSTER and team.member is not None and level_of(statement.output) is Level.GLOBAL:
        thread, threads = team.member * threads + thread, threads * kernel.launch.cluster
    axes, lengths = statement.maps[-1], _lengths(statement, kernel, threads)
    counts = [extents[dimension] // lengths[dimension] for dimension in axes]
    total, body = math.prod(counts, start=Int.of(1)), Body(statement, kernel)

    def points_at(linear: Int) -> list[Point]:
        first = dict(zip(axes, delinearise(linear, counts), strict=True))
        own = [[first.get(d, Int.of(0)) * lengths[d] + n for n in range(lengths[d])] for d in range(statement.rank)]
        return list(itertools.product(*own))

    if statement.reduced:
        with loop(thread, total, threads) as linear:
            reduce_in_order(statement, kernel, body, points_at(linear)[0])
        return
    if total.constant is None:
        with loop(thread, total, threads) as linear, sharing():
            write_points(statement, kernel, body, points_at(linear))
        return
    rounds, spare = divmod(total.constant, threads)
    # All of a batch is loaded before any of it is stored, so that the loads overlap.
    most = min(_LOADS_IN_FLIGHT, _MAX_ELEMENTS // math.prod(lengths))
    batch = next(count for count in range(max(1, most), 0, -1) if rounds % count == 0)
    if rounds:
        with loop(0, rounds // batch, rolled=True) as step, sharing():
            linears = [thread + (step * batch + n) * threads for n in range(batch)]
            write_points(statement, kernel, body, [point for linear in linears for point in points_at(linear)])
    if spare:
        with when(thread.is_inside(Int.of(spare))), sharing():
            write_points(statement, kernel, body, points_at(thread + rounds * threads))


def _lengths(statement: Structured, kernel: Kernel, threads: int) -> list[int]:
    """How many neighbours a thread takes along each dimension. Global memory has the last word."""
    lengths, extents = [1] * statement.rank, statement.extents
    if statement.reduced or not all(isinstance(extent, int) for extent in extents):
        return lengths
    room = min(_MAX_ELEMENTS, max(1, math.prod(extents) // threads))
    operands = [(o, m[-1]) for o, m in zip(statement.operands, statement.maps, strict=True) if m]
    for dimension in dict.fromkeys(along for _, along in reversed(operands)):
        own = [operand for operand, along in operands if along == dimension and level_of(operand) is not Level.REG]
        own = [operand for operand in own if level_of(operand) is Level.GLOBAL] or own
        widest_bytes = max((dtype_of(operand.type).size_bytes for operand in own), default=vectors.VECTOR_BYTES)
        length = math.gcd(vectors.VECTOR_BYTES // widest_bytes, extents[dimension], 2 ** (room.bit_length() - 1))
        with sharing():
            for operand in own:
                length = vectors.run_length(kernel[operand], operand.type.rank - 1, length)
        if length == 1 and extents[dimension] <= min(room, _SHORT):  # Its elements share their other indices.
            length = max(1, extents[dimension])
        lengths[dimension], room = length, room // length
    return lengths


def write_points(statement: Structured, kernel: Kernel, body: Body, points: Sequence[Point]) -> None:
    values, output = body.evaluate(statement.yielded, points), kernel[statement.output]
    vectors.write_all([memory.place_of(output, body.element_at(-1, point)) for point in points], values)


def reduce_in_order(statement: Structured, kernel: Kernel, body: Body, first: Point) -> None:
    """Take one element of the output through all its terms."""
    point, extents = list(first), statement.extents
    place = memory.place_of(kernel[statement.output], body.element_at(-1, point))
    value = kernel.variable(register_type(dtype_of(statement.output.type)))
    value.set(place.read())
    with ExitStack() as loops:
        for dimension in statement.reduced:
            point[dimension] = loops.enter_context(loop(0, kernel[extents[dimension]]))
        with sharing():
            value.set(body.evaluate(statement.yielded, [point], olds=[value.get()])[0])
    place.write(value.get())


THREADS = Rule("threads", _decline, _emit)
