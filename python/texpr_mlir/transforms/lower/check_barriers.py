"""Refuse a barrier, or an instruction of a whole warp, that only some of its threads can reach."""

from mlir.dialects import func

from texpr_mlir.analysis.divergence import Divergence
from texpr_mlir.base.architectures import WARPGROUP_THREADS
from texpr_mlir.dialect.instructions import BARRIERS, INSTRUCTIONS, By
from texpr_mlir.dialect.ops import BarrierOp, ExitOp, InstructionOp, ParOp, Scope
from texpr_mlir.dialect.places import error_at, line_of
from texpr_mlir.dialect.scopes import outermost_pars, pars_around, target_of
from texpr_mlir.dialect.traverse import nested

_NAMES = {scope: name for name, scope in BARRIERS.items()}


def check_barriers(function: func.FuncOp) -> None:
    for launch in outermost_pars(function):
        divergence = None
        for op in nested(launch, (BarrierOp, InstructionOp)):
            if (scope := _scope_of(op)) is not None:
                divergence = divergence or Divergence(launch)
                _check(op, scope, launch, divergence)


def _scope_of(op: BarrierOp | InstructionOp) -> Scope | None:
    """Whose threads must all reach it."""
    if isinstance(op, InstructionOp):
        instruction = INSTRUCTIONS.get(op.callee.value)
        return {By.WARP: Scope.WARP, By.BLOCK: Scope.BLOCK}.get(instruction.by) if instruction else None
    teams = [par.scope for par in pars_around(op) if par.scope not in (Scope.THREAD, Scope.GRID_THREADS)]
    scope = op.scope if op.scope is not None else next(iter(teams), Scope.BLOCK)
    return Scope.BLOCK if scope is Scope.GRID else scope


def _check(op: BarrierOp | InstructionOp, scope: Scope, launch: ParOp, divergence: Divergence) -> None:
    name = f"`cuda.{_NAMES[op.scope] if isinstance(op, BarrierOp) else op.callee.value}`"
    if scope is Scope.CLUSTER and launch.cluster_blocks is None:
        raise error_at(op, f"{name} needs a cluster", help="give the outermost loop `@cluster(n)`")
    if scope is Scope.WARPGROUP and launch.threads % WARPGROUP_THREADS:
        raise error_at(op, f"{name} needs whole warpgroups, and this block has {launch.threads} threads")
    if isinstance(op, BarrierOp) and op.proxy and target_of(op).tma is None:
        raise error_at(op, f"{target_of(op).name} has no proxy fence")
    if (parting := divergence.parting(op, divergence.size_of(scope))) is None:
        return
    cause, first, second = parting
    what = "`return`" if isinstance(cause, ExitOp) else "condition" if cause.operation.name == "scf.if" else "loop"
    who = f"threads {first} and {second}" if first != second else "two blocks"
    where = f" at {line}" if (line := line_of(cause)) else ""
    raise error_at(
        op,
        f"only some threads of the {scope} may reach this {name}",
        f"{who} can part at the {what}{where}",
        help=f"let every thread of the {scope} come here as often as the others, and guard the work around it instead",
    )
