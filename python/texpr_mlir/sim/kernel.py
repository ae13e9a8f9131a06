"""A kernel, decoded and ready to run."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from texpr_mlir.sim.isa import Step, decode
from texpr_mlir.sim.isa.operation import Reader, reader
from texpr_mlir.sim.machine.batch import Batch
from texpr_mlir.sim.machine.lanes import Lanes
from texpr_mlir.sim.ptx.operands import Address, registers_in
from texpr_mlir.sim.ptx.program import Program, Statement, link
from texpr_mlir.sim.ptx.syntax import Module
from texpr_mlir.sim.ptx.types import PRED


@dataclass(frozen=True, eq=False)
class Kernel:
    """`steps` and `guards` go with `program.statements`. `orders_blocks` says if one block can release to another,
    and `signals_copies` if an mbarrier can count the end of a `cp.async`."""

    program: Program
    steps: list[Step]
    guards: list[Reader | None]
    accumulator_count: int
    orders_blocks: bool
    signals_copies: bool


@lru_cache(maxsize=32)
def load_kernel(module: Module, name: str) -> Kernel:
    program = link(module, name)
    slots: dict[int, int] = {}
    steps = [decode(program, at, slots) for at in range(len(program.statements))]
    if slots:
        steps = [_guard_accumulators(*pair, slots) for pair in zip(steps, program.statements, strict=True)]
    guards = [reader(statement.guard, PRED) if statement.guard else None for statement in program.statements]
    opcodes = {statement.site.opcode for statement in program.statements}
    orders_blocks = program.cluster_blocks > 1 or any(map(_releases, opcodes))
    signals_copies = any(opcode.startswith("cp.async.mbarrier") for opcode in opcodes)
    return Kernel(program, steps, guards, len(slots), orders_blocks, signals_copies)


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
