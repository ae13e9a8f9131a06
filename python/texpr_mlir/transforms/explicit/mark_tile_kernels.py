"""Mark each launch whose rings and roles are left to the compiler, and hold it to the rules of a tile kernel.

    texpr.par (%row) in (%n) { ...statements on tiles... }   =>   texpr.par grid (%row) in (%n) {...} {texpr.warps = 0}

`bind_scopes` fills in a count of 0. A `@pipeline` becomes a mark of the grid, or of the loop whose loads it covers.
"""

from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.base.architectures import WARP_THREADS, WARPGROUP_THREADS
from texpr_mlir.dialect.attributes import TILE_MARKS, choice_of, set_choice
from texpr_mlir.dialect.hints import hint_of
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import LetOp, ParOp, Scope, SeqOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import (
    TEAM_SCOPES,
    has_parallel_work,
    is_block_level,
    is_kernels_own,
    outermost_pars,
)
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import nested, parent_of
from texpr_mlir.transforms.tiles.marks import count_of, is_by_hand, is_tile_kernel, uneven_dimensions

_MAX_WARPS = 32
_MAX_TEAMS, _MAX_SHARE = 2, 8
_SPLITS = (1, 2, 4, 8)


def mark_tile_kernels(function: func.FuncOp) -> None:
    for launch in outermost_pars(function):
        is_open = not is_by_hand(launch) and (launch.scope is Scope.GRID or has_parallel_work(launch))
        if not is_tile_kernel(launch) and is_open and any(is_block_level(s.op) for s in structured_in(launch)):
            set_choice(launch, "warps", 0)
        if is_tile_kernel(launch):
            _verify(launch)
            launch.bind_to(Scope.GRID, count_of(launch, "warps") * WARP_THREADS or None)
            _settle_pipelines(launch)
        elif marks := [name for name in TILE_MARKS if name != "pipeline" and choice_of(launch, name) is not None]:
            raise error_at(
                launch, f"`@{marks[0]}` is for a tile kernel, which has no `@threads`, rings, roles or layouts"
            )


def _verify(grid: ParOp) -> None:
    warps, teams, share = (count_of(grid, name) for name in ("warps", "teams", "share"))
    inner = [par for par in nested(grid, ParOp)[1:] if par.scope in TEAM_SCOPES]
    lets = [let for let in nested(grid, LetOp) if let.ring]
    if (
        grid.scope not in (None, Scope.GRID)
        or grid.cluster_blocks is not None
        or grid.threads not in (0, None, warps * WARP_THREADS)
    ):
        raise error_at(grid, "`@warps` stands beside `@grid` alone, in place of `@threads`")
    if inner or lets or has_effects_by_hand(grid):
        message = "a tile kernel leaves rings, roles and instructions to the compiler"
        raise error_at([*inner, *lets, grid][0], message, help="give it `@threads` in place of `@warps`")
    if warps > _MAX_WARPS or not 1 <= teams <= _MAX_TEAMS or not 1 <= share <= _MAX_SHARE:
        limits = f"{_MAX_WARPS} warps, 1 to {_MAX_TEAMS} teams and 1 to {_MAX_SHARE} blocks that share their loads"
        raise error_at(grid, f"a tile kernel has up to {limits}")
    if (split := count_of(grid, "split")) not in _SPLITS or (split > 1 and teams * share > 1):
        raise error_at(grid, "`@split` takes 1, 2, 4 or 8 blocks, and goes with neither `@teams` nor `@share`")
    if teams > 1 and (warps * WARP_THREADS != WARPGROUP_THREADS or uneven_dimensions(grid)):
        raise error_at(grid, "`@teams` needs `@warps(4)`, and products with as many steps in every tile")
    if share > 1 and (
        len(grid.extents) < 2 or not Facts(grid).is_multiple(grid.extents[-2], share) or uneven_dimensions(grid)
    ):
        needed = f"a grid of rows and columns with a multiple of {share} rows"
        raise error_at(grid, f"`@share` needs {needed}, and products with as many steps in every tile")


def _settle_pipelines(grid: ParOp) -> None:
    if choice_of(grid, "pipeline") is not None:
        return
    if (slots := hint_of(grid, "pipeline")) is not None:
        set_choice(grid, "pipeline", slots)
        return
    for statement in structured_in(grid):
        if (slots := hint_of(statement.op, "pipeline")) == 0:
            raise error_at(statement.op, "`@pipeline` needs at least one stage")
        is_load = bool(statement.inputs) and not any(map(is_kernels_own, statement.inputs))
        if slots and is_load and isinstance(loop := parent_of(statement.op), SeqOp):
            set_choice(loop, "pipeline", slots)
