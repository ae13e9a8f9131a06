"""`cuda.reduce_add(value, count, stride)` and its like: combine a value over a group of threads, and give it to all.

A group is `count` threads whose numbers differ by multiples of `stride`. Both are powers of two, which may be known
only at run time; a stride of 1 lets a group span the blocks of a cluster. Every thread of the block or cluster must
take part. Lanes trade values by shuffles, and warps meet in shared memory, in a fixed order, so all get the same bits.
"""

from collections.abc import Callable
from functools import partial, reduce

from mlir import ir
from mlir.dialects import arith, scf

from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect import build
from texpr_mlir.dialect.instructions import REDUCTIONS
from texpr_mlir.dialect.ops import InstructionOp, Kind, Level, ParOp, Scope, SeqOp, literal_of
from texpr_mlir.dialect.scopes import iterations_of, launch_of, team_around
from texpr_mlir.dialect.traverse import ancestors, is_within, nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets import tile_trades
from texpr_mlir.targets.mailboxes import Mailboxes, mailbox_bytes
from texpr_mlir.targets.nvvm import functions, instructions, lanes, memory
from texpr_mlir.targets.nvvm.control import choose, loop, when
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.memory import Memory
from texpr_mlir.targets.nvvm.shared_memory import round_up
from texpr_mlir.targets.nvvm.signless import constant, register_type

_SLOT_ALIGNMENT_BYTES = 8


def _reductions_in(launch: ParOp) -> list[InstructionOp]:
    return [op for op in nested(launch, InstructionOp) if op.callee.value in REDUCTIONS]


def _is_of_neighbours(op: InstructionOp) -> bool:
    return literal_of(op.operands[2]) == 1


def _slot_bytes(op: InstructionOp) -> int:
    """A warp of neighbours has one value. Each reduction has its own slots, and so needs only one barrier."""
    slots = launch_of(op).threads // (WARP_THREADS if _is_of_neighbours(op) else 1)
    return round_up(slots * dtype_of(op.result.type).size_bytes, _SLOT_ALIGNMENT_BYTES)


def _may_span_blocks(op: InstructionOp) -> bool:
    launch, count = launch_of(op), literal_of(op.operands[1])
    return launch.cluster > 1 and _is_of_neighbours(op) and (count is None or count > launch.threads)


def _mailbox_offsets(launch: ParOp) -> tuple[dict[InstructionOp, int], int]:
    """In bytes of the scratch space, where each mailbox starts, after all the slots, and where the last ends."""
    offsets, end = {}, sum(map(_slot_bytes, _reductions_in(launch)))
    for op in filter(_may_span_blocks, _reductions_in(launch)):
        offsets[op], end = end, end + mailbox_bytes(launch, dtype_of(op.result.type))
    for op in tile_trades.trades_in(launch):
        offsets[op], end = end, end + tile_trades.mailbox_bytes(op)
    return offsets, end


def scratch_bytes(launch: ParOp) -> int:
    return _mailbox_offsets(launch)[1]


def start(kernel: Kernel, *, goes_round: bool) -> Mailboxes | None:
    offsets = {op: kernel.scratch_offset_bytes + at for op, at in _mailbox_offsets(kernel.launch)[0].items()}
    return Mailboxes(kernel, offsets, goes_round=goes_round) if offsets else None


def _may_repeat(op: InstructionOp) -> bool:
    launch = launch_of(op)

    def goes_round(outer: ir.OpView) -> bool:
        if isinstance(outer, ParOp):
            blocks = launch.cluster if team_around(outer).scope is Scope.CLUSTER else 1
            takers = launch.threads * blocks if outer.scope is Scope.THREAD else 1
            return outer.scope in (Scope.THREAD, Scope.WARP) and (iterations_of(outer) or takers + 1) > takers
        return isinstance(outer, SeqOp | scf.WhileOp)

    return any(goes_round(outer) for outer in ancestors(op) if outer != launch and is_within(outer, launch))


def emit(op: InstructionOp, kernel: Kernel, mailboxes: Mailboxes | None) -> None:
    if mailboxes is not None and _may_span_blocks(op):
        mailboxes.open()
    kernel.define_scalar(op.result, _Reduction(op, kernel, mailboxes).result())


class _Reduction:
    def __init__(self, op: InstructionOp, kernel: Kernel, mailboxes: Mailboxes | None):
        self._op, self._kernel, self._dtype = op, kernel, dtype_of(op.result.type)
        self._kind, self._threads = REDUCTIONS[op.callee.value], kernel.launch.threads
        self._thread = instructions.thread_index(self._threads)
        self._blocks = kernel.launch.cluster if _is_of_neighbours(op) else 1
        self._count = kernel[op.operands[1]].assuming(Interval(1, self._threads * self._blocks))
        self._stride = (
            Int.of(1) if _is_of_neighbours(op) else kernel[op.operands[2]].assuming(Interval(1, self._threads))
        )
        self._reach = (self._count * self._stride).assuming(Interval(1, self._threads * self._blocks))
        siblings = _reductions_in(kernel.launch)
        self._mailboxes = mailboxes
        self._offset_bytes = kernel.scratch_offset_bytes + sum(map(_slot_bytes, siblings[: siblings.index(op)]))

    def result(self) -> ir.Value:
        value = self._across_lanes(self._kernel.scalar(self._op.operands[0]), self._stride, self._reach)
        if not _is_of_neighbours(self._op):
            return self._if_above(WARP_THREADS, partial(self._across_strided_warps, value), lambda: value)
        in_block = partial(self._if_above, WARP_THREADS, partial(self._across_warps, value), lambda: value)
        return self._if_above(self._threads, partial(self._across_blocks, value), in_block)

    def _if_above(self, limit: int, above: Callable[[], ir.Value], below: Callable[[], ir.Value]) -> ir.Value:
        """Choose by whether the group reaches over more than `limit` threads."""
        if self._reach.interval.high <= limit or self._reach.interval.low > limit:
            return below() if self._reach.interval.high <= limit else above()
        sides = (lambda: [above()]), (lambda: [below()])
        return choose(self._reach.test(Kind.GT, limit), [register_type(self._dtype)], *sides)[0]

    def _combined(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return functions.apply(self._kind, [a, b], self._dtype, self._dtype)

    def _across_lanes(self, value: ir.Value, first: Int, end: Int) -> ir.Value:
        """Over the lanes whose numbers differ in the bits from `first` up to `end`."""
        for bit in (2**power for power in range(WARP_THREADS.bit_length() - 1)):
            if first.interval.low <= bit < end.interval.high:
                both = self._combined(value, lanes.exchange(value, bit))
                is_sure = first.interval.high <= bit < end.interval.low
                takes_part = arith.andi(first.test(Kind.LE, bit), end.test(Kind.GT, bit))
                value = both if is_sure else arith.select(takes_part, both, value)
        return value

    def _slots(self) -> Memory:
        return Memory(Level.SHARED, self._kernel.shared(self._offset_bytes), self._dtype, (Int.of(self._threads),))

    def _across_warps(self, value: ir.Value) -> ir.Value:
        warps = (self._count // WARP_THREADS).assuming(Interval(2, self._threads // WARP_THREADS))
        if _may_repeat(self._op):
            instructions.barrier()
        with when((self._thread % WARP_THREADS).test(Kind.EQ, 0)):
            memory.write(self._slots(), [self._thread // WARP_THREADS], value)
        instructions.barrier()
        warp = lanes.in_group(self._thread // WARP_THREADS, warps, self._thread)
        return self._across_lanes(memory.read(self._slots(), [warp]), Int.of(1), warps)

    def _across_blocks(self, value: ir.Value) -> ir.Value:
        assert self._mailboxes is not None
        blocks = (self._count // self._threads).assuming(Interval(2, self._blocks))
        warps = blocks * (self._threads // WARP_THREADS)
        identity, parts = constant(build.identity(self._kind, self._dtype), register_type(self._dtype)), []
        for warp, part in self._mailboxes.trade(self._op, value, blocks, repeats=_may_repeat(self._op)):
            parts.append(arith.select(warps.test(Kind.GT, warp), part, identity))
        return self._across_lanes(reduce(self._combined, parts), Int.of(1), Int.of(WARP_THREADS))

    def _across_strided_warps(self, value: ir.Value) -> ir.Value:
        step = self._stride.apply(Kind.MAX, WARP_THREADS)
        count = (self._reach // step).assuming(Interval(1, self._threads // WARP_THREADS))
        if _may_repeat(self._op):
            instructions.barrier()
        memory.write(self._slots(), [self._thread], value)
        instructions.barrier()
        first = self._thread - self._thread // step % count * step
        total = self._kernel.variable(register_type(self._dtype))
        total.set(memory.read(self._slots(), [first]))
        with loop(1, count) as number:
            total.set(self._combined(total.get(), memory.read(self._slots(), [first + number * step])))
        return total.get()
