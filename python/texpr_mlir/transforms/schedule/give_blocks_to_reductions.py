"""Add a variant with a whole block for each iteration of a `par` of long reductions.

                                            scf.if %K >= 512 {
    texpr.par (%i) in (%N) {                  texpr.par grid (%i) in (%N) threads 256 { ... }
      texpr.seq %k in 0 to %K { s += v } => } else {
    }                                         texpr.par (%i) in (%N) { ... }
                                            }

That pays when neighbouring terms are neighbours in memory, or when the iterations are too few to fill the GPU.
"""

from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.reductions import perfect_nest, updates_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Kind, LetOp, ParOp, Scope, SeqOp
from texpr_mlir.dialect.scopes import is_batch_invariant, outermost_pars
from texpr_mlir.dialect.traverse import erase_unused, nested, parent_of
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.partial_sums import LEAST_TERMS, TEAM_THREADS, trip_counts
from texpr_mlir.transforms.edits.rewriting import before, variant_of

_FEW_ITERATIONS = 2048


def give_blocks_to_reductions(function: func.FuncOp) -> None:
    for par in outermost_pars(function):
        if par.scope is not None or not par.extents or not (nests := _reductions_in(par, par)):
            continue
        with before(par):
            tests = [(Kind.GE, indices.product(trip_counts(nests[0], par)), LEAST_TERMS)]
            if not _runs_along_memory(nests[0][-1], par):
                if is_batch_invariant(par):
                    continue
                tests.append((Kind.LE, indices.product(par.extents), _FEW_ITERATIONS))
            if all(_may_hold(*test) for test in tests):
                conditions = [build.elemwise(*test) for test in tests if not isinstance(test[1], int)]
                variant_of(par, conditions).bind_to(Scope.GRID, TEAM_THREADS)
    erase_unused(function)


def _may_hold(kind: Kind, value: Index, limit: int) -> bool:
    return not isinstance(value, int) or indices.TESTS[kind](value, limit)


def _reductions_in(holder: ParOp | SeqOp, par: ParOp) -> list[list[SeqOp]]:
    """The loops of a body, if all are reductions of fixed length, or loops of such, and the rest is scalar code."""
    loops = [op for op in holder.body if isinstance(op, SeqOp)]
    others = [op for op in holder.body if len(op.regions) and op not in loops]
    if any(nested(op, (SeqOp, ParOp)) or op.operation.name != "scf.if" for op in others):
        return []
    if any(let.result.type.rank for let in nested(holder, LetOp) if parent_of(let) == holder):
        return []
    found = [[perfect_nest(loop, par)] if updates_of(loop) else _reductions_in(loop, par) for loop in loops]
    return [nest for nests in found for nest in nests] if all(nests and all(nests) for nests in found) else []


def _runs_along_memory(loop: SeqOp, par: ParOp) -> bool:
    """Whether some read steps through a row with the loop, and none does so with the `par`."""
    rows = [access.root_indices[-1] for access in accesses_in(loop) if access.root.type.rank and not access.writes]
    along_loop = any(row.coefficient(loop.index) for row in rows)
    return along_loop and not any(row.coefficient(par.indices[-1]) for row in rows)
