"""Write each fill as the loop that it stands for.

    texpr.bind %t[] = %zero   =>   texpr.par (%i, %j) in (%N, 4) { texpr.bind %t[%i, %j] = %zero }

A fill is no reason to give a loop that is otherwise serial a team of threads, so inside one it becomes a `seq`.
"""

from mlir.dialects import func

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import BindOp
from texpr_mlir.dialect.scopes import is_block_level, pars_around
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.transforms.edits.redirects import redirect
from texpr_mlir.transforms.edits.rewriting import at_end_of, before, seq_nest


def expand_fills(function: func.FuncOp) -> None:
    fills = [(op, not pars_around(op) or is_block_level(op)) for op in nested(function, BindOp) if op.is_fill]
    for op, is_parallel in fills:
        expand_fill(op, is_parallel=is_parallel)


def expand_fill(op: BindOp, *, is_parallel: bool) -> None:
    extents = extents_of(op.base)
    with before(op):
        if all(indices.is_literal(extent, 1) for extent in extents):
            block, element = None, [0] * len(extents)
        elif is_parallel:
            par = build.par(extents)
            block, element = par.body, par.indices
        else:
            block, element = seq_nest(extents)
        with at_end_of(block):
            redirect(op, op.base, element)
