"""Split a reduction that no `par` is around over the blocks of the grid, and then combine their sums in order.

                                             texpr.par grid (%b) in (%blocks) { sums[%b] = (its chunk's sum) }
    texpr.seq %i in 0 to %N { s += v }  =>   texpr.seq %b in 0 to %blocks { s += sums[%b] }

The chunks depend on the sizes alone, so the result has the same bits on every run.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.reductions import updates_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Scope, SeqOp
from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.transforms.edits.partial_sums import (
    TEAM_THREADS,
    flatten,
    long_totals,
    sum_part,
    target_of_update,
)
from texpr_mlir.transforms.edits.rewriting import before

_BLOCK_TERMS = 16 * TEAM_THREADS
_MAX_BLOCKS = 512  # One thread combines their sums.


def split_reductions(function: func.FuncOp) -> None:
    for loop in long_totals(function.entry_block):
        _split(flatten(loop))
    erase_unused(function)


def _split(loop: SeqOp) -> None:
    updates, terms = updates_of(loop), loop.bounds[1]
    with before(loop):
        blocks = indices.minimum(indices.cdiv(terms, _BLOCK_TERMS), _MAX_BLOCKS)
        chunk = indices.mul(indices.cdiv(indices.cdiv(terms, blocks), TEAM_THREADS), TEAM_THREADS)
        sums = [build.let([_MAX_BLOCKS], update.value.type, "sums") for update in updates]
        par = build.par([blocks], ["block"], Scope.GRID, TEAM_THREADS)
        combine = build.seq(0, blocks, name="block")
        with ir.InsertionPoint(combine.body):
            for update, buffer in zip(updates, sums, strict=True):
                element = target_of_update(update, loop)
                build.bind(update.base, element, build.read(buffer, [combine.index]), update.combiner)
        with ir.InsertionPoint(par.body):
            first = indices.maximum(indices.mul(par.indices[0], chunk), 0)
            values = sum_part(loop, updates, (first, indices.minimum(indices.add(first, chunk), terms), 1))
            for buffer, value in zip(sums, values, strict=True):
                build.bind(buffer, par.indices, value)
