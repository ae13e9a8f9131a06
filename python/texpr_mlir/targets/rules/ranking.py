"""The rules, in the order in which they are tried. One of the last two always applies."""

from texpr_mlir.dialect.structured import Structured
from texpr_mlir.targets.rules.cp_async import CP_ASYNC
from texpr_mlir.targets.rules.ldmatrix import LDMATRIX
from texpr_mlir.targets.rules.mma import MMA
from texpr_mlir.targets.rules.registers import REGISTERS
from texpr_mlir.targets.rules.rule import Rule
from texpr_mlir.targets.rules.stmatrix import STMATRIX
from texpr_mlir.targets.rules.threads import THREADS
from texpr_mlir.targets.rules.tma import TMA
from texpr_mlir.targets.rules.wgmma import WGMMA

RULES = {rule.name: rule for rule in (WGMMA, MMA, TMA, CP_ASYNC, LDMATRIX, STMATRIX, REGISTERS, THREADS)}


def first_to_accept(statement: Structured) -> tuple[Rule | None, list[str]]:
    """The rule, and why each one before it declined."""
    reasons: list[str] = []
    for rule in RULES.values():
        if (declined := rule.decline(statement)) is None:
            return rule, reasons
        reasons.append(f"{rule.name}: {declined.reason}")
    return None, reasons
