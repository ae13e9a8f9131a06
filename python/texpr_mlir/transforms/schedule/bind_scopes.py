"""Give every `par` to hardware: the outermost to the grid, the next to a block's threads, and any further to `seq`.

    texpr.par (%it) in (%n) {              texpr.par grid (%it) in (%n) threads 256 {
      texpr.par (%i) in (256) {              texpr.par thread (%i) in (256) {
        texpr.par (%r) in (4) { }     =>       texpr.seq %r in 0 to 4 unroll { }
      }                                      }
    }                                      }

An outermost loop with too little inside it to occupy a block gives each iteration to one thread of the grid.
"""

import math

from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.expressions import leaves
from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.ops import LetOp, ParOp, Scope, SeqOp
from texpr_mlir.dialect.scopes import has_parallel_work, iterations_of, outermost_pars, team_of
from texpr_mlir.dialect.structured import GenericOp, structured_in
from texpr_mlir.dialect.traverse import nested, unrolled_size
from texpr_mlir.targets.rules import mma, wgmma
from texpr_mlir.transforms.edits.rewriting import before, index_names, seq_nest, take_body
from texpr_mlir.transforms.tiles.marks import is_tile_kernel

_USUAL_THREADS = 256
_MAX_THREADS = 1024
_MAX_UNROLLED_OPS = 4096
_MAX_REGISTERS = 256  # A larger buffer goes to local memory, which can be indexed.


def bind_scopes(function: func.FuncOp) -> None:
    for launch in outermost_pars(function):
        scope = launch.scope
        if scope is None:
            scope = Scope.GRID if has_parallel_work(launch) else Scope.GRID_THREADS
        launch.bind_to(scope)
        for par in nested(launch, ParOp)[1:]:
            if par.scope is None and team_of(par) is not None:
                par.bind_to(Scope.THREAD)
        launch.bind_to(scope, launch.threads or threads_for(launch))
        if is_tile_kernel(launch):
            set_choice(launch, "warps", launch.threads // WARP_THREADS)
        for par in nested(launch, ParOp):
            if par.scope is None:
                _serialise(par)
        _unroll_over_registers(launch)


def _whole_warps(count: int | None, limit: int) -> int:
    return limit if count is None else min(limit, max(1, -(-count // WARP_THREADS)) * WARP_THREADS)


def threads_for(launch: ParOp) -> int:
    if launch.scope is Scope.GRID_THREADS:
        return _whole_warps(iterations_of(launch), _USUAL_THREADS)
    inner = nested(launch, ParOp)[1:]
    if roles := [iterations_of(par) or 1 for par in inner if par.scope is Scope.WARPGROUP]:
        return min(max(roles) * WARPGROUP_THREADS, _MAX_THREADS)
    for statement in structured_in(launch):
        if isinstance(count := wgmma.warpgroups_for(statement), int):
            return count * WARPGROUP_THREADS
        if isinstance(count := mma.warps_for(statement), int):
            return count * WARP_THREADS
    # A loop whose iterations have loops of their own was tiled for one thread each.
    tiled = [iterations_of(par) for par in inner if par.scope is Scope.THREAD and len(nested(par, ParOp)) > 1]
    if tiled and tiled[0] is not None and tiled[0] <= 2 * _USUAL_THREADS:
        return _whole_warps(tiled[0], _MAX_THREADS)
    counts = [iterations_of(op) for op in nested(launch, (ParOp, GenericOp)) if team_of(op) is not None]
    return max((_whole_warps(count, _USUAL_THREADS) for count in counts), default=WARP_THREADS)


def _serialise(par: ParOp) -> None:
    with before(par):
        block, made = seq_nest(par.extents or [1], index_names(par))
    take_body(par, block, made[: len(par.extents)])


def _unroll_over_registers(launch: ParOp) -> None:
    """Registers cannot be indexed, so the short loops whose indices pick from a kernel's own buffers are unrolled."""
    loops = [loop for loop in reversed(nested(launch, SeqOp)) if not len(loop.operands) and not loop.unroll]
    lets = [let for let in nested(launch, LetOp) if loops and team_of(let) is None and let.result.type.has_static_shape]
    small = [let.result for let in lets if math.prod(let.result.type.shape) <= _MAX_REGISTERS]
    private = [access for buffer in small for access in accesses_to(buffer)]
    picking = {leaf for access in private for index in access.root_indices for leaf in leaves(index)}
    for loop in loops:
        if loop.index in picking and len(range(*loop.bounds)) * unrolled_size(loop) <= _MAX_UNROLLED_OPS:
            loop.unroll = True
