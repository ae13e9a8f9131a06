"""A kernel, decoded and ready to run."""

from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from texpr_mlir.sim.isa import Step, decode
from texpr_mlir.sim.isa.operation import Reader, reader
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.checker import Scopes
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.operands import Address, registers_in
from texpr_mlir.sim.ptx.program import Program, Statement, link
from texpr_mlir.sim.ptx.syntax import Module
from texpr_mlir.sim.ptx.types import PRED


class Kernel:
    """`steps` and `guards` go with `program.statements`. `scopes` says how far threads can release through memory,
    and `signals_copies` if an mbarrier can count the end of a `cp.async`.

    It is decoded when it first runs, since a call launches few of a bundle's variants.
    """

    def __init__(self, program: Program):
        self.program = program
        opcodes = {statement.site.opcode for statement in program.statements}
        releases = [opcode for opcode in opcodes if _releases(opcode)]
        self.scopes = Scopes.ANY if releases or program.cluster_blocks > 1 else Scopes(0)
        self.scopes |= Scopes.NEAR if any(opcode.endswith((".cta", ".cluster")) for opcode in releases) else 0
        self.signals_copies = any(opcode.startswith("cp.async.mbarrier") for opcode in opcodes)

    @cached_property
    def _decoded(self) -> tuple[list[Step], int]:
        statements = self.program.statements
        slots: dict[int, int] = {}
        steps = [decode(self.program, at, slots) for at in range(len(statements))]
        if slots:
            steps = [_guard_accumulators(*pair, slots) for pair in zip(steps, statements, strict=True)]
        return steps, len(slots)

    @property
    def steps(self) -> list[Step]:
        return self._decoded[0]

    @property
    def accumulator_count(self) -> int:
        return self._decoded[1]

    @cached_property
    def guards(self) -> list[Reader | None]:
        return [reader(statement.guard, PRED) if statement.guard else None for statement in self.program.statements]


@lru_cache(maxsize=32)
def load_kernel(module: Module, name: str) -> Kernel:
    return Kernel(link(module, name))


def _releases(opcode: str) -> bool:
    name, *modifiers = opcode.split(".")
    if name in ("fence", "membar"):
        return modifiers[0] not in ("proxy", "mbarrier_init")
    return name in ("st", "atom", "red") and ("release" in modifiers or "acq_rel" in modifiers)


def _guard_accumulators(step: Step, statement: Statement, slots: dict[int, int]) -> Step:
    """Makes an instruction that shares registers with a `wgmma` check that they are free."""
    used = [
        [slots[each.number] for each in registers_in(operand) if each.number in slots] for operand in statement.operands
    ]
    if not any(used) or statement.site.opcode.startswith("wgmma"):
        return step
    touched = np.array([slot for each in used for slot in each])
    written = np.array([] if isinstance(statement.operands[0], Address) else used[0], int)
    is_move = statement.site.opcode.startswith("mov")

    def run(batch: Batch, lanes: Lanes) -> None:
        batch.accumulators.touch(lanes, touched, written, is_move=is_move)
        step.run(batch, lanes)

    return replace(step, run=run)
