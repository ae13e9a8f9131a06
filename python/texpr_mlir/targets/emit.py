"""Walk a loop that is bound to the grid, and emit its kernel."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

from mlir import ir
from mlir.dialects import arith, llvm, scf

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.intervals import Interval
from texpr_mlir.analysis.roles import roles_reaching
from texpr_mlir.base.architectures import MAX_BLOCKS, WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect import ops
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.instructions import is_for_one_thread, is_trade
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import Kind, Level, Scope
from texpr_mlir.dialect.scopes import target_of, team_around
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import nested, parent_of, statements
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer
from texpr_mlir.layout.algebra import Axis
from texpr_mlir.targets import group_reductions, rings
from texpr_mlir.targets.mailboxes import Mailboxes
from texpr_mlir.targets.nvvm import atomics, instructions, memory, shared_memory
from texpr_mlir.targets.nvvm.control import choose, loop, repeat, when
from texpr_mlir.targets.nvvm.indices import Int, delinearise
from texpr_mlir.targets.nvvm.kernel import Kernel, Team
from texpr_mlir.targets.nvvm.memory import Memory
from texpr_mlir.targets.nvvm.overlap import starts_early
from texpr_mlir.targets.nvvm.pointers import Variable
from texpr_mlir.targets.nvvm.signless import compare, constant, integer, memory_type, register_type
from texpr_mlir.targets.recorder import Recorder
from texpr_mlir.targets.rules import shuffle, tma, wgmma
from texpr_mlir.targets.rules.ranking import RULES
from texpr_mlir.targets.rules.rule import via_of
from texpr_mlir.targets.thread_rings import FilledRing, TeamRing
from texpr_mlir.targets.tile_trades import trades_in

_MAX_FORGOTTEN = 64  # Elements of a thread's own tensor.
_IN_A_BLOCK = (Scope.WARPGROUP, Scope.WARP)


def _buffer_bytes(launch: ops.ParOp) -> int:
    lets = [let for let in nested(launch, ops.LetOp) if let.level is Level.SHARED]
    end = max((let.offset_bytes + shared_memory.total_bytes(let) for let in lets), default=0)
    return shared_memory.round_up(end, shared_memory.MBARRIER_BYTES)


def shared_bytes_of(launch: ops.ParOp) -> tuple[int, int]:
    """Where a block's mbarriers start, after its buffers and the scratch space of reductions, and where they end."""
    end = _buffer_bytes(launch) + group_reductions.scratch_bytes(launch) + shuffle.scratch_bytes(launch)
    return end, end + sum(group.barrier_bytes for group in rings.groups_in(launch).values())


def entry_registers(launch: ops.ParOp) -> int:
    """What ptxas gives each thread of a kernel whose `@resident` blocks have a multiprocessor to themselves."""
    target = target_of(launch)
    return min(target.thread_registers, target.registers // launch.threads // resident_blocks(launch)) // 8 * 8


def resident_blocks(launch: ops.ParOp) -> int:
    return count if isinstance(count := choice_of(launch, "resident"), int) and count > 0 else 1


def most_blocks(launch: ops.ParOp) -> Any:
    """If a loop has work for more, its kernel goes round. The stub refuses more for one that cannot."""
    return math.inf if trades_in(launch) else MAX_BLOCKS // launch.cluster * launch.cluster


def _has_tile_work(op: ir.OpView) -> bool:
    return bool(nested(op, (GenericOp, ops.DrainOp)))


def _is_by_engine(op: ir.OpView) -> bool:
    return op.callee.value.startswith("tma_") if isinstance(op, ops.InstructionOp) else via_of(op) == tma.TMA.name


def _is_of_each_block(op: ops.InstructionOp) -> bool:
    """Whether it may change shared memory, of which each block of a cluster has its own."""
    return op.callee.value != "tma_store" and any(is_buffer(x) and level_of(x) is Level.SHARED for x in op.inputs)


def _free_shared_memory(par: ops.ParOp, team: Team) -> None:
    """For the team's next iteration."""
    if any(op.callee.value == "tma_load" for op in nested(par, ops.InstructionOp)):
        instructions.proxy_fence()
    team.synchronise()


def emit_kernel(name: str, launch: ops.ParOp, iterations: Index) -> Kernel:
    """`iterations` is the number of the loop's iterations, computed in host code."""
    kernel = Kernel(name, launch)
    with ir.InsertionPoint(kernel.end):
        emitter = _Emitter(kernel)
        with emitter.recorder.whole_kernel():
            emitter.launch(launch, iterations)
        if emitter.shares_rings:
            instructions.cluster_barrier()
    kernel.finish()
    # Without a number of blocks, ptxas ignores the roles' budgets of registers.
    if resident := choice_of(launch, "resident") or len(nested(launch, ops.RegistersOp)[:1]):
        kernel.function.attributes["nvvm.minctasm"] = ir.IntegerAttr.get(integer(32), resident)
    return kernel


class _Emitter:
    def __init__(self, kernel: Kernel):
        self.kernel, self.recorder = kernel, Recorder(kernel)
        self.rings: dict[tuple[ir.Value, ...], rings.LoadedRing | rings.StoredRing | TeamRing] = {}
        self.alone = False  # Whether only the team's leader runs what is being emitted.
        # A thread that has ended takes no more iterations, but still comes to the barriers that its team needs.
        self.alive = kernel.variable(integer(1)) if nested(kernel.launch, ops.ExitOp) else None
        self._dealer: Team | None = None  # The team of the thread loop that is being emitted.
        self._mailboxes: Mailboxes | None = None
        roles = [role for op in nested(kernel.launch, ops.RegistersOp) for role in roles_reaching(op, team_around(op))]
        sets_twice = len(set(roles)) < len(roles)
        self._budget = kernel.variable(integer(32), entry_registers(kernel.launch)) if sets_twice else None

    def launch(self, par: ops.ParOp, iterations: Index) -> None:
        kernel, threads = self.kernel, par.threads
        total = kernel[iterations].assuming(Interval(low=1))
        extents, thread = [kernel[extent] for extent in par.extents], instructions.thread_index(threads)
        each = threads if par.scope is Scope.GRID_THREADS else 1
        together = par.cluster if par.scope is Scope.CLUSTER else 1  # The blocks of one iteration.
        blocks = shared_memory.round_up(-(-total.interval.high // each) * together, par.cluster)
        first = instructions.block_index(min(blocks, most_blocks(par))) * each + (thread if each > 1 else 0)
        first = first // together
        shared_bytes = 0
        if par.scope is not Scope.GRID_THREADS:
            warp = thread // WARP_THREADS
            kernel.team = Team(threads, thread, instructions.uniform(warp) if self._has_asynchrony(par) else warp)
            offset_bytes, shared_bytes = shared_bytes_of(par)
            kernel.scratch_offset_bytes = _buffer_bytes(par)
            self._start_rings(par, offset_bytes)
            self._mailboxes = group_reductions.start(kernel, goes_round=blocks > most_blocks(par))
            if together > 1:
                kernel.team = replace(kernel.team, scope=Scope.CLUSTER, member=instructions.cluster_rank(together))
                if self._mailboxes is not None and shuffle.scratch_bytes(par):  # It needs the cluster's barrier too.
                    self._mailboxes.open()
        if starts_early(par):
            instructions.await_earlier_kernel()
        if blocks <= most_blocks(par):
            has_spare = each > 1 or (par.cluster > together and not Facts(par).is_multiple(iterations, par.cluster))
            with when(first.is_inside(total) if has_spare else None):
                self._iteration(par, first.assuming(Interval(high=total.interval.high - 1)), extents)
            return
        with loop(first, total, instructions.block_count() * each // together, rolled=True) as linear:
            self._iteration(par, linear, extents)
            if shared_bytes and kernel.team is not None:
                _free_shared_memory(par, kernel.team)

    @staticmethod
    def _has_asynchrony(par: ops.ParOp) -> bool:
        """Descriptors and coordinates go in uniform registers, and often come from the warp's number."""
        return any(via_of(op) in (wgmma.WGMMA.name, tma.TMA.name) for op in nested(par, GenericOp))

    def _start_rings(self, par: ops.ParOp, offset_bytes: int) -> None:
        loaded = []
        for key, group in rings.groups_in(par).items():
            if group.has_mbarriers:
                loaded.append((rings.LoadedRing if group.is_loaded else FilledRing)(self.kernel, group, offset_bytes))
                self.rings[key], offset_bytes = loaded[-1], offset_bytes + group.barrier_bytes
            else:
                self.rings[key] = (rings.StoredRing if group.is_stored else TeamRing)(self.kernel, group)
        if loaded and (team := self.kernel.team) is not None:
            with when(team.thread.test(Kind.EQ, 0)):
                for ring in loaded:
                    ring.initialise()
                instructions.mbarrier_init_fence()
            (instructions.cluster_barrier if self.shares_rings else team.synchronise)()

    @property
    def shares_rings(self) -> bool:
        """No block may then start before another's mbarriers are ready, nor end while another may arrive at its own."""
        return any(ring.group.blocks > 1 for ring in self.rings.values())

    @cached_property
    def _copies_what_threads_write(self) -> bool:
        """Whether the copy engine uses a tensor in global memory that the kernel's threads write."""
        accesses = [access for access in accesses_in(self.kernel.launch) if level_of(access.buffer) is Level.GLOBAL]
        written = {access.root for access in accesses if access.writes and not _is_by_engine(access.op)}
        return any(access.root in written and _is_by_engine(access.op) for access in accesses)

    def _iteration(self, par: ops.ParOp, linear: Int, extents: list[Int]) -> None:
        for index, value in zip(par.indices, delinearise(linear, extents), strict=True):
            self.kernel.define(index, value)
        if self.alive is not None and par == self.kernel.launch:
            self.alive.set(constant(1, integer(1)))
        with when(self.alive.get() if self.alive is not None and par.scope is Scope.THREAD else None):
            self.block(par.body)

    def _team_at(self, barrier: ops.BarrierOp) -> Team:
        """Enough of the barrier's team to synchronise it."""
        if barrier.scope is None and (team := self.kernel.team or self._dealer) is not None:
            return team
        thread = instructions.thread_index(self.kernel.launch.threads)
        scope = Scope.BLOCK if barrier.scope is None else barrier.scope
        return Team(WARPGROUP_THREADS, thread, thread // WARP_THREADS, scope, thread // WARPGROUP_THREADS)

    def block(self, block: ir.Block) -> None:
        self.recorder.enter(block)
        for op in block:
            with op.location, self.recorder.around(op):
                self._op(op)
        for ring in self.rings.values():
            if ring.group.lets[0].operation.block == block:
                ring.finish()

    def _op(self, op: ir.OpView) -> None:
        kernel = self.kernel
        match op:
            case ops.ElemwiseOp() | ops.ViewOp() | arith.ConstantOp():
                kernel.compute(op)
            case ops.InstructionOp() if op.callee.value in group_reductions.REDUCTIONS:
                group_reductions.emit(op, kernel, self._mailboxes)
            case ops.InstructionOp() if is_trade(op):
                assert self._mailboxes is not None
                self._mailboxes.trade_tile(op)
            case ops.InstructionOp() if op.callee.value == "fence_proxy":
                instructions.proxy_fence(of_global_too=self._copies_what_threads_write)
            case ops.InstructionOp():
                with when(self._is_first(in_each_block=_is_of_each_block(op)) if is_for_one_thread(op) else None):
                    kernel.compute(op)
            case ops.ExitOp():
                assert self.alive is not None
                self.alive.set(constant(0, integer(1)))
            case ops.BindOp():
                self._bind(op)
            case ops.LetOp():
                kernel.define(op.result, self._let(op))
            case ops.SeqOp():
                self._seq(op)
            case ops.ParOp():
                inner = {Scope.BLOCK: self._blocks, Scope.WARPGROUP: self._warpgroups, Scope.WARP: self._warps}
                inner.get(op.scope, self._threads)(op)
            case scf.IfOp():
                self._if(op)
            case scf.WhileOp():
                with repeat(lambda: self._results(op.before.blocks[0])[0]):
                    self.block(op.after.blocks[0])
            case GenericOp():
                with when(kernel.issuer if via_of(op) == tma.TMA.name else None):
                    RULES[via_of(op) or ""].emit(Structured.of(op), kernel)
            case ops.ProduceOp():
                self.rings[tuple(op.operands)].produce(op, self.block, alone=self.alone)
            case ops.ConsumeOp():
                self.rings[tuple(op.operands)].consume(op, self.block)
            case ops.DrainOp():
                self._drain(op)
            case ops.BarrierOp():
                if op.proxy:
                    instructions.proxy_fence(of_global_too=self._copies_what_threads_write)
                self._team_at(op).synchronise()
            case ops.RegistersOp():
                self._set_registers(op)
            case _:
                assert isinstance(op, scf.YieldOp | scf.ConditionOp), f"{op.operation.name} in a kernel"

    def _set_registers(self, op: ops.RegistersOp) -> None:
        """It must say whether it raises the budget, and a barrier must follow the last. PTX ISA, "setmaxnreg"."""
        count, team = op.count.value, self.kernel.team
        if self._budget is None or team is None:
            instructions.set_registers(count, increase=count >= entry_registers(self.kernel.launch))
            return
        team.synchronise()
        for test in (Kind.LE, Kind.GT):
            with when(compare(test, self._budget.get(), count)):
                instructions.set_registers(count, increase=test is Kind.LE)
        self._budget.set(constant(count, integer(32)))

    def _let(self, let: ops.LetOp) -> Memory:
        dtype, layout, team = dtype_of(let.result.type), layout_of(let.result), self.kernel.team
        if let.level is Level.REG:
            count = math.prod(let.result.type.shape) if layout is None else layout.span(Axis.REGISTER)
            pointer = self.kernel.allocate(memory_type(dtype), max(count, 1))
            if team is None and 0 < count <= _MAX_FORGOTTEN:
                # Otherwise what only some paths write would be carried round the loops outside, in registers.
                Variable(pointer, whole := ir.Type.parse(f"!llvm.array<{count} x {memory_type(dtype)}>")).set(
                    llvm.UndefOp(whole).result
                )
        else:
            assert team is not None
            owners = shared_memory.owners(let)
            copy = 0 if team.member is None or team.scope not in _IN_A_BLOCK else team.member - owners.start
            pointer = self.kernel.shared(copy * (shared_memory.slot_bytes(let) * (let.ring or 1)) + let.offset_bytes)
        return self.kernel.memory(let.result, let.level, pointer)

    def _bind(self, op: ops.BindOp) -> None:
        value, dtype, combiner = self.kernel.scalar(op.value), dtype_of(op.value.type), op.combiner
        private = level_of(op.base) is Level.REG

        def change(home: Memory, address: ir.Value) -> None:
            if op.atomic and not private and combiner is None:
                atomics.atomic_store(address, value, home.dtype)
            elif op.atomic and not private:
                atomics.atomic_update(address, home.dtype, combiner, value, dtype)
            elif combiner is None:
                home.store(address, value)
            else:
                home.store(address, atomics.combined(home.load(address), home.dtype, combiner, value, dtype))

        with when(None if private else self._is_first(in_each_block=level_of(op.base) is Level.SHARED)):
            memory.modify(self.kernel.window(op), [], change)

    def _is_first(self, *, in_each_block: bool) -> ir.Value | None:
        """Every thread of a team computes its scalars, so one of them acts for all. None where there is no team."""
        if (team := self.kernel.team) is None:
            return None
        block = team.member if team.scope is Scope.CLUSTER and not in_each_block else None
        return (team.thread + (block or 0)).test(Kind.EQ, 0)

    def _seq(self, op: ops.SeqOp) -> None:
        kernel, team = self.kernel, self.kernel.team
        if team is not None and not self.alone and self._only_loads(op):
            self.alone = True
            with when(team.is_leader()):
                self._seq(op)
            self.alone = False
            return
        lower, upper, step = (kernel[bound] for bound in op.bounds)
        if op.unroll:
            for index in range(*op.bounds):
                kernel.define(op.index, Int.of(index))
                self.block(op.body)
        elif op.until is not None:
            self._seq_until(op, lower, upper, step)
        else:
            for ring in self._drained_after(op):
                products = ring.products_in_flight(op)
                wgmma.pin([sums for product in products for sums in wgmma.accumulators_of(product, kernel)])
            with loop(lower, upper, step, rolled=team is not None and bool(nested(op, (GenericOp, ops.ParOp)))) as i:
                kernel.define(op.index, i)
                self.block(op.body)

    def _only_loads(self, op: ir.OpView) -> bool:
        """Whether all that a loop does is what one thread does for a team."""
        if isinstance(op, ops.SeqOp):
            body = statements(op.body)
            return bool(body) and all(map(self._only_loads, body))
        if not isinstance(op, ops.ProduceOp):
            return False
        group = self.rings[tuple(op.operands)].group  # The leader of another team must keep count of the slots.
        return group.is_loaded and len(set(map(team_around, group.producers))) == 1

    def _seq_until(self, op: ops.SeqOp, lower: Int, upper: Int, step: Int) -> None:
        counter = self.kernel.variable(integer(64))
        counter.set(lower.as_bits(64))

        def continues() -> ir.Value:
            stopped = memory.read(self.kernel[op.until], [])
            return arith.andi(
                Int(counter.get(), Interval()).test(Kind.LT, upper), arith.xori(stopped, constant(1, integer(1)))
            )

        with repeat(continues):
            self.kernel.define(op.index, Int.holding(counter.get(), Facts(op).interval(op.index)))
            self.block(op.body)
            counter.set(arith.addi(counter.get(), step.as_bits(64)))

    def _drained_after(self, op: ops.SeqOp) -> list[rings.LoadedRing]:
        if not self.rings:
            return []
        siblings = [other for other in op.operation.block if other == op or _has_tile_work(other)]
        drains = [other for other in siblings[siblings.index(op) + 1 :][:1] if isinstance(other, ops.DrainOp)]
        return [ring for other in drains if isinstance(ring := self.rings[tuple(other.operands)], rings.LoadedRing)]

    def _drain(self, op: ops.DrainOp) -> None:
        if isinstance(ring := self.rings[tuple(op.operands)], rings.LoadedRing):
            for consume in ring.group.consumers:
                if rings.is_detached(consume) and rings.drain_of(consume) == op:
                    ring.rejoin(op, consume)
            earlier = [other for other in op.operation.block if other.is_before_in_block(op) and _has_tile_work(other)]
            ring.drain(ring.products_in_flight(earlier[-1] if earlier else parent_of(op)))

    def _threads(self, par: ops.ParOp) -> None:
        kernel, team = self.kernel, self.kernel.team
        assert team is not None
        kernel.team, self._dealer = None, team
        self._deal(par, team, team.thread, team.threads)
        kernel.team = team

    def _warps(self, par: ops.ParOp) -> None:
        team = self.kernel.team
        assert team is not None
        in_block = team.warp + (0 if team.warpgroup is None else team.warpgroup * (team.threads // WARP_THREADS))
        self.kernel.team = Team(WARP_THREADS, team.lane, Int.of(0), Scope.WARP, in_block)
        self._deal(par, team, team.warp, team.threads // WARP_THREADS)
        self.kernel.team = team

    def _deal(self, par: ops.ParOp, team: Team, own: Int, takers: int) -> None:
        """Give iteration `n` to thread or warp `n` of the team, and go round if there are more."""
        kernel = self.kernel
        if team.scope is Scope.CLUSTER and team.member is not None:
            own, takers = team.member * takers + own, takers * kernel.launch.cluster
        extents = [kernel[extent].apply(Kind.MAX, 0) for extent in par.extents]
        total = math.prod(extents, start=Int.of(1)).assuming(Interval(low=0))
        if total.interval.high <= takers:
            with when(own.is_inside(total)):
                self._iteration(par, own, extents)
            return
        with loop(own, total, takers, rolled=kernel.team is not None) as linear:
            self._iteration(par, linear, extents)
            if kernel.team is not None and any(let.level is Level.SHARED for let in nested(par, ops.LetOp)):
                _free_shared_memory(par, kernel.team)

    def _blocks(self, par: ops.ParOp) -> None:
        cluster = self.kernel.team
        assert cluster is not None
        number = cluster.member or Int.of(0)
        self.kernel.team = replace(cluster, scope=Scope.BLOCK)
        self.kernel.define(par.indices[0], number)
        with when(number.is_inside(Int.of(par.extents[0]))):
            self.block(par.body)
        self.kernel.team = cluster

    def _warpgroups(self, par: ops.ParOp) -> None:
        block, warps = self.kernel.team, WARPGROUP_THREADS // WARP_THREADS
        assert block is not None
        number = block.warp // warps
        thread = block.thread % WARPGROUP_THREADS
        self.kernel.team = Team(WARPGROUP_THREADS, thread, block.warp % warps, Scope.WARPGROUP, number)
        self.kernel.define(par.indices[0], number)
        with when(number.is_inside(Int.of(par.extents[0]))):
            self.block(par.body)
        self.kernel.team = block

    def _results(self, block: ir.Block) -> list[ir.Value]:
        self.block(block)
        return [self.kernel.scalar(value) for value in block.operations[len(block.operations) - 1].operands]

    def _if(self, op: scf.IfOp) -> None:
        types = [register_type(dtype_of(result.type)) for result in op.results]
        sides = [lambda r=region: self._results(r.blocks[0]) if len(r.blocks) else [] for region in op.regions]
        for result, value in zip(op.results, choose(self.kernel[op.operands[0]], types, *sides), strict=True):
            self.kernel.define_scalar(result, value)
