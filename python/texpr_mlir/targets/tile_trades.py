"""`cuda.cluster_add(t)`: add a register tile over the blocks of a cluster, and leave each block one part of the total.

The tile's columns are cut into a part for each block. A thread stores its registers of part `n` in the mailbox of block
`n`, where the thread of the same number adds what all have sent, in the order of their ranks. The totals replace the
first part. So each block receives one tile's worth, however many there are. PTX ISA, "st.async".
"""

import math
from collections.abc import Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.instructions import is_trade
from texpr_mlir.dialect.layouts import is_register_tile
from texpr_mlir.dialect.ops import InstructionOp, Kind, Level, ParOp, Scope, SeqOp
from texpr_mlir.dialect.scopes import launch_of, team_of, threads_of
from texpr_mlir.dialect.traverse import is_within, nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout.algebra import Axis, Layout
from texpr_mlir.targets.nvvm import functions, instructions, lanes, memory, vectors
from texpr_mlir.targets.nvvm.control import when
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.memory import Memory
from texpr_mlir.targets.nvvm.shared_memory import MBARRIER_BYTES, owners, round_up
from texpr_mlir.targets.nvvm.sharing import sharing
from texpr_mlir.targets.nvvm.signless import i32
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.targets.rules.fragments import decline_window, grain_of, offsets_of, window_layout
from texpr_mlir.targets.rules.rule import Declined

_WORD_BYTES = 4
_WORDS = VECTOR_BYTES // _WORD_BYTES


def trades_in(launch: ParOp) -> list[InstructionOp]:
    """A kernel that has any gets a block for each iteration, so that each mailbox is used once."""
    return [op for op in nested(launch, InstructionOp) if is_trade(op)]


def decline_parts(tile: ir.Value, layout: Layout, threads: int, blocks: int) -> Declined | None:
    name, shape = buffer_name(tile), tile.type.shape
    if dtype_of(tile.type).size_bytes != _WORD_BYTES:
        return Declined(f"the elements of `{name}` do not have 32 bits")
    if not shape or shape[-1] % (blocks * grain_of(layout.dimensions[-1])):
        return Declined(f"the columns of `{name}` make no {blocks} parts that are the same registers in all threads")
    has_copies = math.prod(layout.shape) != threads * layout.span(Axis.REGISTER)
    if has_copies or math.prod(shape) % (threads * blocks * _WORDS):
        return Declined(f"each thread must have its own multiple of {_WORDS} elements in each part of `{name}`")
    return None


def decline(op: InstructionOp) -> Declined | None:
    [tile], launch, team = op.inputs, launch_of(op), team_of(op)
    if team is None or launch.scope is not Scope.GRID or launch.cluster == 1 or team.scope is Scope.WARP:
        return Declined("it is for a block or a warpgroup, in a loop that is marked `@grid @cluster(n)`")
    if math.prod(extent for extent in launch.extents if isinstance(extent, int)) % launch.cluster:
        return Declined(f"the literal extents of its grid must make whole clusters of {launch.cluster}")
    if not is_register_tile(tile) or team_of(let_of(tile)) != team:
        return Declined(f"`{buffer_name(tile)}` is not a tile in the registers of this team")
    if any(is_within(op, loop) for loop in nested(launch, (SeqOp, scf.WhileOp))):
        return Declined("it cannot stand in a `seq` or a `while`")
    return decline_window(tile) or decline_parts(tile, window_layout(tile), threads_of(team), launch.cluster)


def mbarrier_offsets(op: InstructionOp, offset_bytes: int) -> Sequence[int]:
    """Each team has one, at the start of the mailbox."""
    return range(offset_bytes, offset_bytes + len(owners(op)) * MBARRIER_BYTES, MBARRIER_BYTES)


def mailbox_bytes(op: InstructionOp) -> int:
    """With room to align the slots."""
    return len(owners(op)) * (MBARRIER_BYTES + _tile_bytes(op)) + MBARRIER_BYTES


def _tile_bytes(op: InstructionOp) -> int:
    return math.prod(op.inputs[0].type.shape) * _WORD_BYTES


def emit(op: InstructionOp, kernel: Kernel, offset_bytes: int) -> None:
    [tile], team, blocks = op.inputs, kernel.team, kernel.launch.cluster
    assert team is not None
    dtype, width, teams = dtype_of(tile.type), tile.type.shape[-1] // blocks, owners(op)
    own = Int.of(0) if team.warpgroup is None else team.warpgroup - teams.start
    mbarrier = kernel.shared(own * MBARRIER_BYTES + offset_bytes)
    start = kernel.shared(own * _tile_bytes(op) + round_up(offset_bytes + len(teams) * MBARRIER_BYTES, VECTOR_BYTES))
    offsets = [offset for offset in offsets_of(tile, kernel) if offset[-1] < width]
    shape = (blocks, len(offsets) // _WORDS, team.threads, _WORDS)
    slots = Memory(Level.SHARED, start, dtype, tuple(map(Int.of, shape)), alignment_bytes=VECTOR_BYTES)

    def registers(part: int) -> list[memory.Place]:
        return [memory.place_of(kernel[tile], [*map(Int.of, (*rest, last + part * width))]) for *rest, last in offsets]

    def slot(sender: Int, number: int) -> list[Int]:
        return [sender, Int.of(number // _WORDS), team.thread, Int.of(number % _WORDS)]

    with when(team.thread.test(Kind.EQ, 0)):
        instructions.mbarrier_arrive(mbarrier, _tile_bytes(op))
    with sharing():
        rank = instructions.cluster_rank(blocks)
        for part in range(blocks):
            values, theirs = vectors.read_all(registers(part)), lanes.in_block(mbarrier, Int.of(part))
            for first in range(0, len(values), _WORDS):
                address = lanes.in_block(slots.address(slot(rank, first)), Int.of(part))
                instructions.store_async(address, values[first : first + _WORDS], theirs)
        instructions.mbarrier_wait(mbarrier, i32(0), from_cluster=True)
        places = [[memory.place_of(slots, slot(Int.of(b), n)) for n in range(len(offsets))] for b in range(blocks)]
        columns = zip(*map(vectors.read_all, places), strict=True)
        totals = [reduce(lambda a, b: functions.apply(Kind.ADD, [a, b], dtype, dtype), each) for each in columns]
        vectors.write_all(registers(0), totals)
