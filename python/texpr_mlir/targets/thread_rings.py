"""Lower the rings that threads fill, with `cp.async` or with ordinary stores."""

from mlir.dialects import arith

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.dialect.ops import ConsumeOp, Kind, ProduceOp
from texpr_mlir.dialect.structured import GenericOp, structured_in
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.targets.nvvm import instructions
from texpr_mlir.targets.nvvm.control import when
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel
from texpr_mlir.targets.nvvm.signless import i32, integer
from texpr_mlir.targets.rings import EmitBlock, Group, LoadedRing, Ring, threads_in
from texpr_mlir.targets.rules import tma, wgmma
from texpr_mlir.targets.rules.cp_async import lands_later
from texpr_mlir.targets.rules.rule import via_of


def _feeds_wgmma(op: ConsumeOp) -> bool:
    return any(via_of(inner) == wgmma.WGMMA.name for inner in nested(op, GenericOp))


def _copies_ahead(op: ProduceOp) -> bool:
    return any(map(lands_later, nested(op, GenericOp)))


class TeamRing(Ring):
    """One team fills and empties it. Each `produce` is a group of copies, and each `consume` has the only barrier.

    That barrier also frees the slot before, so a `produce` needs one of its own only to take the very last free slot.
    """

    def __init__(self, kernel: Kernel, group: Group):
        super().__init__(kernel, group)
        self._filled = kernel.variable(integer(32), 0)  # Slots that have been produced and not consumed.
        self._has_copies = any(map(_copies_ahead, group.producers))

    @property
    def _count(self) -> Int:
        return Int(self._filled.get(), Interval(0, self.group.depth))

    def produce(self, op: ProduceOp, emit_block: EmitBlock, *, alone: bool) -> None:
        with when(self._count.test(Kind.GE, self.group.depth - 1)):
            self._team.synchronise()
        self._producer.run(op, emit_block)
        if self._has_copies:
            instructions.copies_commit()
        self._producer.step()
        self._filled.set(arith.addi(self._filled.get(), i32(1)))

    def consume(self, op: ConsumeOp, emit_block: EmitBlock) -> None:
        if self._has_copies:
            self._wait()
        if _feeds_wgmma(op):
            instructions.proxy_fence()
        self._team.synchronise()
        self._consumer.run(op, emit_block)
        self._consumer.step()
        self._filled.set(arith.subi(self._filled.get(), i32(1)))

    def _wait(self) -> None:
        """The number of groups to leave in flight must be a literal. A ring that is running dry waits for them all."""
        least = max(self.group.depth - 2, 0)
        for later in range(least, self.group.depth):
            with when(self._count.test(Kind.EQ, later + 1)):
                instructions.copies_wait(later)
        with when(self._count.test(Kind.LE, least)):
            instructions.copies_wait(0)

    def finish(self) -> None:
        if self._has_copies:
            instructions.copies_wait(0)


class FilledRing(LoadedRing):
    """Some threads fill it for others, perhaps with the copy engine's help. Each arrives at the `full` mbarrier."""

    @property
    def _full_arrivals(self) -> int:
        return threads_in(self.group.producers)

    def produce(self, op: ProduceOp, emit_block: EmitBlock, *, alone: bool) -> None:
        cursor, rings = self._producer, list(op.operands)
        instructions.mbarrier_wait(self._empty(cursor.slot), arith.xori(cursor.lap.get(), i32(1)))
        full = self._kernel.full_barrier = self._full(cursor.slot)
        if boxes := [statement for statement in structured_in(op) if via_of(statement.op) == tma.TMA.name]:
            self._kernel.issuer = self._team.is_leader()
            with when(self._kernel.issuer):
                instructions.mbarrier_expect(full, sum(map(tma.bytes_moved, boxes)))
        cursor.run(op, emit_block)
        self._kernel.issuer = None
        writers = [access.op for access in accesses_in(op) if access.writes and access.root in rings]
        stores = any(not lands_later(writer) and via_of(writer) != tma.TMA.name for writer in writers)
        if _copies_ahead(op):
            instructions.mbarrier_arrive_after_copies(full, counts=not stores)
        if stores and any(map(_feeds_wgmma, self.group.consumers)):
            instructions.proxy_fence()
        if stores or not _copies_ahead(op):
            instructions.mbarrier_arrive(full)
        cursor.step()

    def _wait_until_full(self, op: ConsumeOp) -> None:
        super()._wait_until_full(op)
        if _feeds_wgmma(op) and any(map(_copies_ahead, self.group.producers)):  # Their own threads cannot fence them.
            instructions.proxy_fence()
