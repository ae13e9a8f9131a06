"""Add a variant for sizes at which a kernel can find its place in the grid with 32-bit divisions.

                                                      scf.if %N <= 2^30 && %M <= 2^30 && %N * %M <= 2^30 {
    texpr.par grid_threads (%i, %j) in (%N, %M)  =>     texpr.par grid_threads (%i, %j) in (%N, %M)
                                                      } else { ... }

Lowering takes 32 bits for every index whose range it knows to fit them, so the guard is all that is needed. A loop of
one dimension divides nothing, and a thread with a whole tile divides once, so those gain too little for a second copy.
"""

from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Kind, Scope
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.transforms.edits.rewriting import before, not_negative, variant_of
from texpr_mlir.transforms.terms.tiles import NARROW


def narrow_indices(function: func.FuncOp) -> None:
    for par in outermost_pars(function):
        if par.scope is not Scope.GRID_THREADS or len(par.extents) < 2 or not len(par.operands) or structured_in(par):
            continue
        facts = Facts(par)
        with before(par):
            extents = [not_negative(extent, facts) for extent in par.extents]
            counts = dict.fromkeys([*par.operands, indices.product(extents)])
            wide = [count for count in counts if facts.interval(count).high > NARROW]
            variant_of(par, [build.elemwise(Kind.LE, count, NARROW) for count in wide])
