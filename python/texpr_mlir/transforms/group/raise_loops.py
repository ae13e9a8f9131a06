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

from contextlib import suppress

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.reductions import perfect_nest, updates_of
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.ops import BindOp, Level, ParOp, SeqOp, ViewOp
from texpr_mlir.dialect.scopes import is_block_level, launch_of, pars_around
from texpr_mlir.dialect.traverse import erase_unused, nested, parent_of, replace
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import hoisted
from texpr_mlir.transforms.group.nests import Irregular, Nest


def raise_loops(function: func.FuncOp) -> None:
    for par in nested(function, ParOp):
        if par.scope is not None or len(nested(par, ParOp)) > 1 or not (par.extents or _only_sets_scalars(par)):
            continue
        if pars_around(par) and not is_block_level(par):
            continue
        _lift_windows(par)
        try:
            nest = Nest(par)
        except Irregular as reason:
            if par.extents and not choice_of(launch_of(par), "ragged"):  # That one may yet give way to its twin.
                journal.note(par, f"this stays a loop nest, because {reason}")
        else:
            nest.replace()
    for loop in [loop for loop in nested(function, SeqOp) if _totals_a_tile(loop)]:
        with suppress(Irregular):
            Nest(loop).replace()
    erase_unused(function)


def _lift_windows(par: ParOp) -> None:
    for view in nested(par, ViewOp):
        if view.is_window and is_invariant(view.result, par):
            with ir.InsertionPoint(par), view.location:
                replace(view, hoisted(view.result, par))


def _totals_a_tile(loop: SeqOp) -> bool:
    """Whether a whole team reduces a tile in registers, which no one thread could read."""
    if not is_block_level(loop) or (
        isinstance(outer := parent_of(loop), SeqOp) and len(perfect_nest(outer, outer)) > 1
    ):
        return False
    in_registers = any(level_of(a.root) is Level.REG and a.root.type.rank and not a.writes for a in accesses_in(loop))
    return in_registers and bool(updates_of(loop))


def _only_sets_scalars(par: ParOp) -> bool:
    """Serial code of that kind can join the reductions that it starts or finishes."""
    return not nested(par, SeqOp) and not any(bind.base.type.rank for bind in nested(par, BindOp))
