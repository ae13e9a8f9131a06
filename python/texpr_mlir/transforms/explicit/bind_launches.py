"""Give each kernel its scope, and as many threads as the loops that the user has bound inside it take.

texpr.par grid (%r) in (%R) {                 texpr.par grid (%r) in (%R) threads 128 {
  texpr.par warp (%w) in (4) { ... }    =>      texpr.par warp (%w) in (4) { ... }
}                                             }
"""

from mlir.dialects import func

from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect.ops import ParOp, Scope
from texpr_mlir.dialect.scopes import has_parallel_work, iterations_of, outermost_pars, team_around
from texpr_mlir.dialect.traverse import nested

_THREADS_EACH = {Scope.WARPGROUP: WARPGROUP_THREADS, Scope.WARP: WARP_THREADS, Scope.THREAD: 1}
_MAX_THREADS = 1024


def bind_launches(function: func.FuncOp) -> None:
    for launch in outermost_pars(function):
        if launch.scope is None:
            launch.bind_to(Scope.GRID if has_parallel_work(launch) else Scope.GRID_THREADS)
        elif not launch.threads:
            inner = [par for par in nested(launch, ParOp) if par.scope in _THREADS_EACH]
            own = [par for par in inner if team_around(par).scope in (Scope.GRID, Scope.BLOCK)]
            needs = [(iterations_of(par) or 0) * _THREADS_EACH[par.scope] for par in own]
            if most := max((need for need in needs if need <= _MAX_THREADS), default=0):
                launch.bind_to(launch.scope, -(-most // WARP_THREADS) * WARP_THREADS)
