"""Lower the rings that the copy engine fills or empties. `thread_rings.py` has those that threads fill."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.analysis.roles import roles_reaching
from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import ConsumeOp, DrainOp, Kind, LetOp, ParOp, ProduceOp, Scope, source_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import launch_of, target_of, team_around, team_of, threads_of
from texpr_mlir.dialect.structured import Structured, structured_in
from texpr_mlir.dialect.traverse import nested, statements
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.nvvm import instructions, lanes
from texpr_mlir.targets.nvvm.control import when
from texpr_mlir.targets.nvvm.indices import Int
from texpr_mlir.targets.nvvm.kernel import Kernel, Team
from texpr_mlir.targets.nvvm.pointers import advance
from texpr_mlir.targets.nvvm.shared_memory import MBARRIER_BYTES, slot_bytes
from texpr_mlir.targets.nvvm.signless import compare, i32, integer
from texpr_mlir.targets.rules import tma, wgmma
from texpr_mlir.targets.rules.rule import Rule, via_of

EmitBlock = Callable[[ir.Block], None]


def is_all_via(op: ProduceOp | ConsumeOp, rule: Rule) -> bool:
    body = statements(op.body)
    return bool(body) and all(via_of(inner) == rule.name for inner in body)


@dataclass(frozen=True)
class Group:
    """Rings that go round together, and the ops that use them."""

    lets: tuple[LetOp, ...]
    producers: tuple[ProduceOp, ...]
    consumers: tuple[ConsumeOp, ...]
    alternates: bool = False  # Whether one warpgroup takes each slot, and the others skip it.

    @property
    def blocks(self) -> int:
        """Of the cluster, if each block's loads also fill the others' slots."""
        shares = any(tma.is_multicast(load.op) for op in self.producers for load in structured_in(op))
        return launch_of(self.lets[0]).cluster if shares else 1

    @property
    def depth(self) -> int:
        return self.lets[0].ring or 1

    @property
    def is_loaded(self) -> bool:
        return all(is_all_via(op, tma.TMA) for op in self.producers)

    @property
    def is_stored(self) -> bool:
        return all(is_all_via(op, tma.TMA) for op in self.consumers)

    @property
    def only_signals(self) -> bool:
        """Every thread frees a slot of such a ring: after one lane does so, ptxas gives up its uniform registers."""
        return self.blocks == 1 and not any(statements(op.body) for op in self.consumers)

    @property
    def has_mbarriers(self) -> bool:
        """Whether the copy engine helps to fill it, or a team other than its own uses it."""
        home, users = team_around(self.lets[0]), (*self.producers, *self.consumers)
        return any(map(_uses_engine, self.producers)) or any(team_of(op) != home for op in users)

    def is_read_across_proxies(self, op: ConsumeOp) -> bool:
        """Whether the op's threads themselves use a tile that TMA will fill again. PTX ISA, "Async proxy"."""
        loads = (load for each in self.producers for load in structured_in(each) if via_of(load.op) == tma.TMA.name)
        tiles = {root_of(load.output) for load in loads}
        return any(access.root in tiles and via_of(access.op) != wgmma.WGMMA.name for access in accesses_in(op))

    @property
    def barrier_bytes(self) -> int:
        return 2 * self.depth * MBARRIER_BYTES if self.has_mbarriers else 0


def _uses_engine(op: ProduceOp | ConsumeOp) -> bool:
    copies = (statement for statement in structured_in(op) if via_of(statement.op) == tma.TMA.name)
    return any(root_of(operand) in list(op.operands) for copy in copies for operand in copy.operands)


def _threads_of_teams(ops: Sequence[ProduceOp | ConsumeOp]) -> set[frozenset[int]]:
    """For each team, the threads of the block that run one or another of these ops."""
    found: dict[ParOp, set[int]] = {}
    for op in ops:
        team = team_around(op)
        count, roles = threads_of(team), [0] if team.scope is Scope.GRID else roles_reaching(op, team)
        found.setdefault(team, set()).update(role * count + thread for role in roles for thread in range(count))
    return set(map(frozenset, found.values()))


def threads_in(ops: Sequence[ProduceOp | ConsumeOp]) -> int:
    """How many threads of the block run one or another of these ops, which are all of one side of a ring."""
    [threads] = _threads_of_teams(ops)
    return len(threads)


def groups_in(launch: ir.OpView) -> dict[tuple[ir.Value, ...], Group]:
    uses: dict[tuple[ir.Value, ...], list[ir.OpView]] = {}
    for op in nested(launch, (ProduceOp, ConsumeOp, DrainOp)):
        rings = tuple(op.operands)
        if rings not in uses and any(ring in others for others in uses for ring in rings):
            raise error_at(op, "rings that go round together must be named together, in one order, everywhere")
        uses.setdefault(rings, []).append(op)
    groups = {}
    for rings, users in uses.items():
        skips = [op for op in users if choice_of(op, "skip")]
        taking = [op for op in users if op not in skips]
        producers, consumers = (tuple(op for op in taking if isinstance(op, kind)) for kind in (ProduceOp, ConsumeOp))
        group = groups[rings] = Group(
            tuple(source_of(ring, LetOp) for ring in rings), producers, consumers, bool(skips)
        )
        if any(
            statements(op.body) or team_around(op).scope is not Scope.WARPGROUP or not group.has_mbarriers
            for op in skips
        ):
            raise error_at(
                skips[0], "only a warpgroup can skip a slot, of its block's ring, and with an empty `consume`"
            )
        if problem := _problem_with(group):
            raise error_at(users[0], f"the ring `{buffer_name(rings[0])}` {problem}")
    return groups


def _problem_with(group: Group) -> str | None:
    if not group.producers or not group.consumers:
        return "needs both a `produce` and a `consume`"
    if any(map(_uses_engine, group.consumers)) and (not group.is_stored or group.has_mbarriers):
        return "is emptied by TMA, so its own team must fill it, and nothing else may read it"
    if not group.has_mbarriers:
        return None
    teams = [team_of(op) for op in (*group.producers, *group.consumers)]
    if team_around(group.lets[0]).scope is not Scope.GRID or not all(
        team is not None and team.scope in (Scope.GRID, Scope.WARPGROUP) for team in teams
    ):
        return "is filled by TMA or by another team, so it must be a block's, and only blocks and warpgroups may use it"
    if len(_threads_of_teams(group.consumers)) > 1 or (
        len(_threads_of_teams(group.producers)) > 1 and not group.is_loaded
    ):
        return "counts its threads, so the same ones must fill it, and the same ones use it, in every loop"
    target = target_of(group.lets[0])
    return None if target.waits_for_phases else f"passes between warpgroups, which {target.name} cannot do"


class _Cursor:
    """Where one side stands in the ring. It lives in each thread's registers, so it carries across loops."""

    def __init__(self, kernel: Kernel, group: Group):
        self._kernel, self._group = kernel, group
        self._slot, self.lap = kernel.variable(integer(32), 0), kernel.variable(integer(32), 0)

    @property
    def slot(self) -> Int:
        return Int.holding(self._slot.get(), Interval(0, self._group.depth - 1))

    def run(self, op: ProduceOp | ConsumeOp, emit_block: EmitBlock) -> None:
        """Emit the op's body with each ring standing for the current slot."""
        wholes, slot = [self._kernel[let.result] for let in self._group.lets], self.slot
        for let, whole in zip(self._group.lets, wholes, strict=True):
            self._kernel.define(let.result, replace(whole, pointer=advance(whole.pointer, slot * slot_bytes(let))))
        emit_block(op.body)
        for let, whole in zip(self._group.lets, wholes, strict=True):
            self._kernel.define(let.result, whole)

    def step(self) -> None:
        following = arith.addi(self._slot.get(), i32(1))
        wraps = compare(Kind.EQ, following, self._group.depth)
        self._slot.set(arith.select(wraps, i32(0), following))
        self.lap.set(arith.xori(self.lap.get(), arith.extui(integer(32), wraps)))


def is_detached(op: ConsumeOp) -> bool:
    """Whether the op leaves its products running. Where it is marked so but cannot, it waits for them as any does."""
    can = is_all_via(op, wgmma.WGMMA) and all(map(wgmma.can_overlap, structured_in(op)))
    return can and bool(choice_of(op, "detach")) and isinstance(drain_of(op), DrainOp)


def drain_of(op: ConsumeOp) -> ir.OpView | None:
    """The next op of its block that drains or consumes its rings."""
    later = (other for other in op.operation.block if op.is_before_in_block(other))
    users = (
        other for other in later for inner in nested(other, (ConsumeOp, DrainOp)) if inner.operands[0] == op.operands[0]
    )
    return next(users, None)


class Ring:
    def __init__(self, kernel: Kernel, group: Group):
        self._kernel, self.group = kernel, group
        self._producer, self._consumer = _Cursor(kernel, group), _Cursor(kernel, group)

    @property
    def _team(self) -> Team:
        assert self._kernel.team is not None
        return self._kernel.team

    def finish(self) -> None:
        """At the end of its scope. Shared memory must outlive the copies that use it."""


class LoadedRing(Ring):
    """A slot's `full` mbarrier counts the bytes that arrive; its `empty` one counts the warps that have read them."""

    def __init__(self, kernel: Kernel, group: Group, offset_bytes: int):
        super().__init__(kernel, group)
        self._offset_bytes = offset_bytes
        self._held = kernel.variable(integer(32), -1)  # The slot that products in flight still read.
        self._detached: tuple[Int, ir.Value]  # That of the last detached `consume`, and its lap.

    def _full(self, slot: Int | int) -> ir.Value:
        return self._kernel.shared(Int.of(slot) * MBARRIER_BYTES + self._offset_bytes)

    def _empty(self, slot: Int | int) -> ir.Value:
        return self._full(slot + self.group.depth)

    @property
    def _full_arrivals(self) -> int:
        return 1

    def initialise(self) -> None:
        """By one thread, before the block's first barrier."""
        threads = (WARPGROUP_THREADS if self.group.alternates else threads_in(self.group.consumers)) * self.group.blocks
        for slot in range(self.group.depth):
            instructions.mbarrier_init(self._full(slot), self._full_arrivals)
            instructions.mbarrier_init(self._empty(slot), threads // (1 if self.group.only_signals else WARP_THREADS))

    def produce(self, op: ProduceOp, emit_block: EmitBlock, *, alone: bool) -> None:
        """`alone` says that only the team's leader is here."""
        cursor = self._producer
        with when(None if alone else self._team.is_leader()):
            # This waits for the previous lap's readers. On a fresh mbarrier, parity 1 passes at once.
            instructions.mbarrier_wait(self._empty(cursor.slot), arith.xori(cursor.lap.get(), i32(1)))
            self._kernel.full_barrier = self._full(cursor.slot)
            instructions.mbarrier_arrive(self._kernel.full_barrier, sum(map(tma.bytes_moved, structured_in(op))))
            cursor.run(op, emit_block)
        cursor.step()

    def overlaps(self, op: ConsumeOp) -> bool:
        """With one slot, holding it while waiting for the next would never end."""
        can = is_all_via(op, wgmma.WGMMA) and all(map(wgmma.can_overlap, structured_in(op)))
        return bool(op.overlap) and self.group.depth > 1 and can

    def _wait_until_full(self, op: ConsumeOp) -> None:
        instructions.mbarrier_wait(self._full(self._consumer.slot), self._consumer.lap.get())

    def consume(self, op: ConsumeOp, emit_block: EmitBlock) -> None:
        cursor = self._consumer
        if choice_of(op, "skip"):
            cursor.step()
            return
        self._wait_until_full(op)
        self._kernel.overlaps = self.overlaps(op) or is_detached(op)
        if is_detached(op):
            wgmma.pin([sums for product in structured_in(op) for sums in wgmma.sums_read_by(product, self._kernel)])
        cursor.run(op, emit_block)
        if is_detached(op):
            instructions.wgmma_commit()
            self._detached = (cursor.slot, cursor.lap.get())
        elif self._kernel.overlaps:
            instructions.wgmma_commit()
            instructions.wgmma_wait(1)
            self._release_held()
            self._held.set(cursor.slot.as_bits(32))
        elif self.group.only_signals:
            instructions.mbarrier_arrive(self._empty(cursor.slot))
        else:
            if self.group.is_read_across_proxies(op):
                instructions.proxy_fence()
            instructions.warp_barrier()
            self._release(cursor.slot)
        self._kernel.overlaps = False
        cursor.step()

    def products_in_flight(self, around: ir.OpView) -> list[Structured]:
        inside = [op for op in nested(around, ConsumeOp) if op in self.group.consumers and self.overlaps(op)]
        return list({s.output: s for op in inside for s in structured_in(op)}.values())

    def rejoin(self, drain: DrainOp, consume: ConsumeOp) -> None:
        """Wait for the products of a detached `consume`, but not for those of later ones, and free its slot."""
        between = [
            op for op in drain.operation.block if consume.is_before_in_block(op) and op.is_before_in_block(drain)
        ]
        work = [s for op in between if not isinstance(op, ConsumeOp) for s in structured_in(op)]
        slot, lap = self._detached
        if work:
            # That work is to run beside the products. The pins keep LLVM from sinking it below the wait. This wait on
            # the slot always passes, but its branch keeps ptxas from raising the other above the work.
            tiles = {
                s.output: s for s in work if wgmma.is_accumulator(s.output, s.op) and dtype_of(s.output.type).bits == 32
            }
            wgmma.pin(wgmma.accumulators_of(list(tiles.values())[-1], self._kernel) if tiles else [])
            instructions.mbarrier_wait(self._full(slot), lap)
        instructions.wgmma_wait(sum(isinstance(op, ConsumeOp) and is_detached(op) for op in between))
        wgmma.pin([sums for product in structured_in(consume) for sums in wgmma.accumulators_of(product, self._kernel)])
        self._release(slot)

    def drain(self, products: list[Structured]) -> None:
        if any(map(self.overlaps, self.group.consumers)):
            wgmma.wait_for([sums for product in products for sums in wgmma.accumulators_of(product, self._kernel)])
            self._release_held()
            self._held.set(i32(-1))

    def _release_held(self) -> None:
        held = self._held.get()
        self._release(Int(held, Interval(0, self.group.depth - 1)), compare(Kind.GE, held, 0))

    def _release(self, slot: Int, condition: ir.Value | None = None) -> None:
        """A lane of each warp tells each block that fills the slot."""
        lane, blocks = self._team.lane, self.group.blocks
        tells = lane.test(Kind.LT, blocks)
        with when(tells if condition is None else arith.andi(condition, tells)):
            instructions.mbarrier_arrive(self._empty(slot) if blocks == 1 else lanes.in_block(self._empty(slot), lane))


class StoredRing(Ring):
    """The team fills a slot and its leader stores it. The leader's bulk groups say when a slot has been read."""

    def produce(self, op: ProduceOp, emit_block: EmitBlock, *, alone: bool) -> None:
        self.wait(self.group.depth - 1)
        self._team.synchronise()
        self._producer.run(op, emit_block)
        instructions.proxy_fence()
        self._team.synchronise()
        self._producer.step()

    def consume(self, op: ConsumeOp, emit_block: EmitBlock) -> None:
        with when(self._team.is_leader()):
            self._consumer.run(op, emit_block)
            instructions.bulk_commit()
        self._consumer.step()

    def finish(self) -> None:
        self.wait(0)

    def wait(self, pending: int) -> None:
        with when(self._team.is_leader()):
            instructions.bulk_wait_for_reads(pending)
