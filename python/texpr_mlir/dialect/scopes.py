"""Where an op stands: in host code, or in a kernel, and there with how many threads."""

import math

from mlir import ir
from mlir.dialects import func

from texpr_mlir.base.architectures import (
    ARCHITECTURES,
    DEFAULT_ARCHITECTURES,
    WARP_THREADS,
    WARPGROUP_THREADS,
    Architecture,
)
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of, let_of
from texpr_mlir.dialect.native import nests_in
from texpr_mlir.dialect.ops import KernelOp, LetOp, Level, ParOp, Scope
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import ancestors, blocks_of, nested

ARCH_ATTRIBUTE = "texpr.arch"
TEAM_SCOPES = frozenset({Scope.CLUSTER, Scope.GRID, Scope.BLOCK, Scope.WARPGROUP, Scope.WARP})


def target_of(op: ir.OpView) -> Architecture:
    """The architecture that a module around `op` names, or else the later of the default ones."""
    for outer in ancestors(op):
        if ARCH_ATTRIBUTE in outer.attributes:
            return ARCHITECTURES[outer.attributes[ARCH_ATTRIBUTE].value]
    return ARCHITECTURES[DEFAULT_ARCHITECTURES[-1]]


def function_of(op: ir.OpView) -> func.FuncOp:
    return next(outer for outer in (op, *ancestors(op)) if isinstance(outer, func.FuncOp))


def pars_around(op: ir.OpView) -> list[ParOp]:
    """Innermost first."""
    return [outer for outer in ancestors(op) if isinstance(outer, ParOp)]


def par_around(op: ir.OpView) -> ParOp | None:
    """The innermost."""
    return next((outer for outer in ancestors(op) if isinstance(outer, ParOp)), None)


def pars_here() -> list[ParOp]:
    """Those around the insertion point, innermost first."""
    here = ir.InsertionPoint.current.block.owner.opview
    return [op for op in (here, *ancestors(here)) if isinstance(op, ParOp)]


def host_blocks(op: ir.OpView) -> list[ir.Block]:
    """The blocks of a function that are outside every kernel, outer ones first."""
    if isinstance(op, ParOp | KernelOp | GenericOp):
        return []
    found = []
    for block in blocks_of(op):
        found += [block, *(inner for child in nests_in(block) for inner in host_blocks(child))]
    return found


def outermost_pars(function: func.FuncOp) -> list[ParOp]:
    """Each of these is one launch."""
    return [op for block in host_blocks(function) for op in nests_in(block) if isinstance(op, ParOp)]


def grids(function: func.FuncOp) -> list[ParOp]:
    """The loops whose iterations are blocks."""
    return [par for par in outermost_pars(function) if par.scope is Scope.GRID]


def team_launches(function: func.FuncOp) -> list[ParOp]:
    """The loops whose iterations are blocks or clusters."""
    return [par for par in outermost_pars(function) if par.scope in TEAM_SCOPES]


def launch_of(op: ir.OpView) -> ParOp:
    """The outermost loop around an op of a kernel, which may be the op itself."""
    return (pars_around(op) or [op])[-1]


def iterations_of(op: ir.OpView) -> int | None:
    """How many parallel iterations a `par` or a structured statement has, if that is a literal."""
    extents = op.extents if isinstance(op, ParOp) else extents_of(Structured.of(op).output)
    return math.prod(max(n, 0) for n in extents) if all(isinstance(n, int) for n in extents) else None


def has_parallel_work(op: ir.OpView) -> bool:
    """Whether what is inside `op` needs a team of threads: work for a warp or more, or shared memory."""
    for inner in nested(op, (ParOp, GenericOp, LetOp)):
        if isinstance(inner, LetOp):
            if inner.level is Level.SHARED:
                return True
        elif inner != op and ((count := iterations_of(inner)) is None or count >= WARP_THREADS):
            return True
    return False


def is_block_level(op: ir.OpView) -> bool:
    """Whether all the threads of a team carry out `op` together, or will once loops are bound."""
    pars = pars_around(op)
    if len(pars) == 1 and pars[0].scope is None:
        return has_parallel_work(pars[0])
    return team_of(op) is not None


def team_of(op: ir.OpView) -> ParOp | None:
    """The loop whose threads carry out `op` together. None in host code and in one thread."""
    par = par_around(op)
    return par if par is not None and par.scope in TEAM_SCOPES else None


def team_around(op: ir.OpView) -> ParOp:
    """For an op that is known to have a team."""
    team = team_of(op)
    assert team is not None
    return team


def threads_of(team: ParOp) -> int:
    """For a cluster, those of each of its blocks."""
    return {Scope.WARP: WARP_THREADS, Scope.WARPGROUP: WARPGROUP_THREADS}.get(team.scope) or launch_of(team).threads


def is_batch_invariant(op: ir.OpView) -> bool:
    """Whether the order of a row's sums may depend only on the lengths of those sums."""
    return bool(choice_of(function_of(op), "invariant"))


def is_flat(op: ir.OpView) -> bool:
    """Whether it is a `par` that is not bound to hardware yet, and has no other inside it."""
    return isinstance(op, ParOp) and op.scope is None and len(nested(op, ParOp)) == 1


def is_kernels_own(buffer: ir.Value) -> bool:
    """Whether it is, or is a window onto, a buffer that is declared inside a `par`."""
    return (let := let_of(buffer)) is not None and par_around(let) is not None
