"""The rules, in the order in which they are tried. `convert_layouts` sees to it that one applies."""

from texpr_mlir.dialect.scopes import team_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.targets.rules.cp_async import CP_ASYNC
from texpr_mlir.targets.rules.ldmatrix import LDMATRIX
from texpr_mlir.targets.rules.mma import MMA
from texpr_mlir.targets.rules.one_thread import VECTORS
from texpr_mlir.targets.rules.registers import REGISTERS
from texpr_mlir.targets.rules.rule import Rule
from texpr_mlir.targets.rules.shuffle import SHUFFLE
from texpr_mlir.targets.rules.stmatrix import STMATRIX
from texpr_mlir.targets.rules.threads import THREADS
from texpr_mlir.targets.rules.tma import TMA
from texpr_mlir.targets.rules.wgmma import WGMMA

_FOR_ONE_THREAD = (VECTORS,)
_FOR_TEAMS = (WGMMA, MMA, TMA, CP_ASYNC, LDMATRIX, STMATRIX, REGISTERS, SHUFFLE, THREADS)
RULES = {rule.name: rule for rule in (*_FOR_TEAMS, *_FOR_ONE_THREAD)}


def first_to_accept(statement: Structured) -> tuple[Rule | None, list[str]]:
    """The rule, and why each one before it declined."""
    reasons: list[str] = []
    for rule in _FOR_ONE_THREAD if team_of(statement.op) is None else _FOR_TEAMS:
        if (declined := rule.decline(statement)) is None:
            return rule, reasons
        reasons.append(f"{rule.name}: {declined.reason}")
    return None, reasons
