"""Split a reduction that no `par` is around over the blocks of the grid, and then combine their sums in order.

                                             texpr.par grid (%b) in (%blocks) { sums[%b] = (its chunk's sum) }
    texpr.seq %i in 0 to %N { s += v }  =>   texpr.seq %b in 0 to %blocks { s += sums[%b] }

The chunks depend on the sizes alone, so the result has the same bits on every run.
"""

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.host import is_host_value
from texpr_mlir.analysis.reductions import perfect_nest, updates_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Scope, SeqOp
from texpr_mlir.dialect.traverse import blocks_of, erase_unused
from texpr_mlir.transforms.partial_sums import (
    LEAST_TERMS,
    TEAM_THREADS,
    flatten,
    sum_part,
    target_of_update,
    trip_counts,
)
from texpr_mlir.transforms.rewriting import before

_BLOCK_TERMS = 16 * TEAM_THREADS
_MAX_BLOCKS = 512  # One thread combines their sums.


def split_reductions(function: func.FuncOp) -> None:
    _split_in(function.entry_block)
    erase_unused(function)


def _split_in(block: ir.Block) -> None:
    """Only where the stub decides what runs: under control that depends on data, there is one block at most."""
    for op in list(block):
        if not isinstance(op, SeqOp | scf.IfOp) or len(op.results) or not all(map(is_host_value, op.operands)):
            continue
        if not isinstance(op, SeqOp) or not updates_of(op):
            for inner in blocks_of(op):
                _split_in(inner)
        elif all(is_host_value(bound) for loop in perfect_nest(op, op) for bound in loop.operands) and _is_long(op):
            _split(flatten(op))


def _is_long(loop: SeqOp) -> bool:
    with before(loop):
        terms = indices.product(trip_counts(perfect_nest(loop, loop), loop))
    return not isinstance(terms, int) or terms >= LEAST_TERMS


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
