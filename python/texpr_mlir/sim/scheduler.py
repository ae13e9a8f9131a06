"""Runs a batch of blocks to the end.

All the lanes that stand at one instruction step together, and the group that is earliest in the program goes
first, which brings divergent lanes back together. Lanes that must wait are parked, and are tried again when nobody
else can run. No check depends on this order: races come from happens-before.
"""

from dataclasses import dataclass

import numpy as np

from texpr_mlir.sim.faults import Fault
from texpr_mlir.sim.isa.operation import reader
from texpr_mlir.sim.kernel import Kernel
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.operands import registers_in
from texpr_mlir.sim.ptx.program import Statement
from texpr_mlir.sim.ptx.types import U32

# A loop is checked for spinning after this many trips: again and again if it polls, else ever more rarely.
_SPIN_CHECK_TRIPS = 32
_POLLING = frozenset({"atom", "volatile", "relaxed", "acquire", "test_wait"})


@dataclass(frozen=True)
class _Loop:
    """`results` holds every register that it may write. It `polls` if it may read what others are writing."""

    results: list[int]
    polls: bool

    @staticmethod
    def of(body: list[Statement]) -> "_Loop":
        results = {
            each.number for statement in body if statement.operands for each in registers_in(statement.operands[0])
        }
        return _Loop(sorted(results), any(_POLLING.intersection(each.site.opcode.split(".")) for each in body))


@dataclass(frozen=True)
class _LoopState:
    """All that a trip around a loop can depend on. If it repeats, only another thread can end the loop."""

    threads: bytes
    registers: list[bytes]
    world: tuple[int, int]
    steps_outside: int  # A short loop that starts again may come to the same state.


class Scheduler:
    """`counts` gains, for each statement, the times that a warp ran it."""

    def __init__(self, kernel: Kernel, batch: Batch, counts: list[int]):
        self._kernel = kernel
        self._batch = batch
        self._counts = counts
        self._ready = {0: batch.everyone}
        self._parked: dict[int, Lanes] = {}
        self._spinning: dict[int, Lanes] = {}
        self._yielded: dict[int, Lanes] = {}
        self._loops: dict[int, _Loop] = {}
        self._trips: dict[int, int] = {}
        self._loop_states: dict[int, _LoopState] = {}
        self._at = 0

    def run(self) -> None:
        try:
            self._run_all()
            self._batch.check_nothing_in_flight()
        except Fault as fault:
            fault.site = fault.site or self._kernel.program.statements[self._at].site
            who = "" if fault.thread is None else f", run by {self._batch.thread_name(fault.thread)}"
            ptx = f" ({fault.site.ptx.file}:{fault.site.ptx.line})" if fault.site.source else ""
            fault.notes.insert(0, f"in `{fault.site.opcode}`{ptx} of the kernel `{self._kernel.program.name}`{who}")
            raise

    def _run_all(self) -> None:
        steps_before, world_before = -1, self._world()
        while True:
            while self._ready:
                at = min(self._ready)
                self._run_from(at, self._ready.pop(at))
            if not (self._parked or self._spinning or self._yielded):
                return
            steps, world = sum(self._counts), self._world()
            if (steps, world) == (steps_before, world_before):
                raise self._deadlock()
            for waiting in (self._parked, self._yielded, self._spinning if world != world_before else {}):
                while waiting:
                    _join(self._ready, *waiting.popitem())
            steps_before, world_before = steps, world

    def _world(self) -> tuple[int, int]:
        """Changes whenever something may have that a waiting thread could see."""
        return self._batch.launch.memory.checker.report.changes, self._batch.ordering.releases

    def _run_from(self, at: int, lanes: Lanes) -> None:
        """Steps `lanes` until they split, wait, finish, or get ahead of others."""
        kernel, batch, counts, ready = self._kernel, self._batch, self._counts, self._ready
        statements, steps, guards = kernel.program.statements, kernel.steps, kernel.guards
        while True:
            self._at = at
            statement, step, guard = statements[at], steps[at], guards[at]
            active: Lanes | None = lanes
            skipping: Lanes | None = None
            if guard:
                chosen = guard(batch, lanes)
                active = lanes.where(chosen)
                skipping = None if active is lanes else lanes.where(~chosen)
            if step.gate and active:
                active = self._pass_gate(at, active.union(self._parked.pop(at, None)))
            if active:
                step.run(batch, active)
            if counted := lanes if statement.targets else active:
                counts[at] += counted.warp_count
            following, going_on = statement.next, skipping
            if active and statement.targets:
                self._branch(at, active)
            elif active and step.run is not Batch.exit:
                going_on = active.union(skipping) if step.gate else lanes
            if going_on is None or following is None:
                return
            if following <= at or (ready and following >= min(ready)):
                self._go(at, following, going_on)
                return
            at, lanes = following, going_on

    def _pass_gate(self, at: int, lanes: Lanes) -> Lanes | None:
        gate = self._kernel.steps[at].gate
        assert gate is not None
        may_run = gate(self._batch, lanes)
        passing = lanes.where(may_run)
        if passing is not lanes and (waiting := lanes.where(~may_run)):
            self._parked[at] = waiting
        return passing

    def _branch(self, at: int, lanes: Lanes) -> None:
        statement = self._kernel.program.statements[at]
        if not statement.operands:
            self._go(at, statement.targets[0], lanes)
            return
        choices = reader(statement.operands[0], U32)(self._batch, lanes)
        if choices.max() >= len(statement.targets):
            raise Fault(f"branch to entry {choices.max()} of a table of {len(statement.targets)}")
        for choice in np.unique(choices):
            if chosen := lanes.where(choices == choice):
                self._go(at, statement.targets[choice], chosen)

    def _go(self, at: int, target: int, lanes: Lanes) -> None:
        _join(self._after_trip(at, target, lanes) if target <= at else self._ready, target, lanes)

    def _after_trip(self, end: int, start: int, lanes: Lanes) -> dict[int, Lanes]:
        """Where lanes that go around a loop again belong. The state is compared on two trips in a row."""
        trips = self._trips[end] = self._trips.get(end, 0) + 1
        before = self._loop_states.pop(end, None)
        if before is None and trips % _SPIN_CHECK_TRIPS:
            return self._ready
        if end not in self._loops:
            self._loops[end] = _Loop.of(self._kernel.program.statements[start : end + 1])
        loop = self._loops[end]
        if before is None and not loop.polls and trips & trips - 1:
            return self._ready
        registers = [lanes.each(self._batch.registers.read(number, lanes)).tobytes() for number in loop.results]
        outside = sum(self._counts[:start]) + sum(self._counts[end + 1 :])
        state = _LoopState(lanes.threads.tobytes(), registers, self._world(), outside)
        if before is None or state == before:
            self._loop_states[end] = state
            return self._ready if before is None else self._spinning
        # The loop gets somewhere, but if it polls it may still be waiting for a thread that has not had a turn.
        return self._yielded if loop.polls else self._ready

    def _deadlock(self) -> Fault:
        steps, statements = self._kernel.steps, self._kernel.program.statements
        waits = [(at, lanes, f"wait for {steps[at].waits_for}") for at, lanes in sorted(self._parked.items())]
        waits += [(at, lanes, "spin in a loop that nothing can end") for at, lanes in sorted(self._spinning.items())]
        (at, lanes, reason), *others = waits
        notes = [f"{each.count} more at {statements[place].site} {why}" for place, each, why in others]
        message = f"deadlock: {lanes.count} threads {reason}"
        return Fault(message, *notes, thread=int(lanes.threads[0]), site=statements[at].site)


def _join(groups: dict[int, Lanes], at: int, lanes: Lanes) -> None:
    groups[at] = lanes.union(groups.get(at))
