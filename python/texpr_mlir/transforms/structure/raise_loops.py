"""Raise a `par` of copies, maps and reductions to structured statements, one for each write.

    texpr.par (%i, %j) in (%N, %M) {            %s = texpr.let (%N, %M)
      %s = texpr.let                            linalg.generic  s(i, j) = 0
      s = 0                                =>   linalg.generic  s(i, j) += a(i, k) * b(k, j)
      texpr.seq %k { s += a[i, k] * b[k, j] }   linalg.generic  c(i, j) = s(i, j)
      c[i, j] = s
    }

A private scalar gets an element for each iteration. A `par` has no races, so its writes may run one after another, each
for all iterations.
"""

from mlir.dialects import func

from texpr_mlir.dialect.ops import BindOp, ParOp, SeqOp
from texpr_mlir.dialect.scopes import is_block_level, pars_around
from texpr_mlir.dialect.traverse import erase_unused, nested
from texpr_mlir.transforms import journal
from texpr_mlir.transforms.structure.nests import Irregular, Nest


def raise_loops(function: func.FuncOp) -> None:
    for par in nested(function, ParOp):
        if par.scope is not None or len(nested(par, ParOp)) > 1 or not (par.extents or _only_sets_scalars(par)):
            continue
        if pars_around(par) and not is_block_level(par):
            continue
        try:
            nest = Nest(par)
        except Irregular as reason:
            if par.extents:
                journal.note(par, f"this stays a loop nest, because {reason}")
        else:
            nest.replace()
    erase_unused(function)


def _only_sets_scalars(par: ParOp) -> bool:
    """Serial code of that kind can join the reductions that it starts or finishes."""
    return not nested(par, SeqOp) and not any(bind.base.type.rank for bind in nested(par, BindOp))
