"""Let the threads of a block share a reduction that each of them would otherwise carry out alone.

                                             texpr.par (%t) in (256) { sums[%t] = (the sum of every 256th term) }
    texpr.seq %k in 0 to %K { s += v }  =>   texpr.par (%t) in (16) { sums[%t] = (the sum of every 16th of those) }
                                             s += (the sum of those 16)

The order is fixed, so the result has the same bits on every run.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.reductions import updates_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Kind, LetOp, Level, SeqOp
from texpr_mlir.dialect.scopes import is_block_level, outermost_pars
from texpr_mlir.dialect.traverse import blocks_of, erase_unused, nested
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.partial_sums import TEAM_THREADS, flatten, may_reach, sum_part, target_of_update
from texpr_mlir.transforms.edits.rewriting import before

_FAN_IN = 16
_LEAST_TERMS = 4 * _FAN_IN  # Fewer take no longer than combining the threads' sums does.
_MAX_UPDATES = 8


def spread_reductions(function: func.FuncOp) -> None:
    for par in outermost_pars(function):
        if len(par.body.operations) and is_block_level(par.body.operations[0]):
            _spread_in(par.body)
    erase_unused(function)


def _spread_in(block: ir.Block) -> None:
    for op in list(block):
        if isinstance(op, SeqOp) and 0 < len(updates_of(op)) <= _MAX_UPDATES and _gains(op):
            _spread(flatten(op))
        elif op.operation.name in ("texpr.seq", "scf.if", "scf.while"):
            for inner in blocks_of(op):
                _spread_in(inner)


def _gains(loop: SeqOp) -> bool:
    return not any(let.level is Level.SHARED for let in nested(loop, LetOp)) and may_reach(loop, _LEAST_TERMS)


def _spread(loop: SeqOp) -> None:
    updates, terms = updates_of(loop), loop.bounds[1]
    with before(loop):
        sums = [build.let([TEAM_THREADS], update.value.type, "sums") for update in updates]
        threads, fewer = build.par([TEAM_THREADS], ["thread"]), build.par([_FAN_IN], ["thread"])
        for update, buffer in zip(updates, sums, strict=True):
            with ir.InsertionPoint(fewer.body):
                own = [indices.add(fewer.indices[0], first) for first in range(0, TEAM_THREADS, _FAN_IN)]
                build.bind(buffer, fewer.indices, _combine(buffer, own, update.combiner))
            total = _combine(buffer, range(_FAN_IN), update.combiner)
            build.bind(update.base, target_of_update(update, loop), total, update.combiner)
        with ir.InsertionPoint(threads.body):
            values = sum_part(loop, updates, (threads.indices[0], terms, TEAM_THREADS))
            for buffer, value in zip(sums, values, strict=True):
                build.bind(buffer, threads.indices, value)


def _combine(buffer: ir.Value, positions: Sequence[Index], combiner: Kind) -> ir.Value:
    values = [build.read(buffer, [position]) for position in positions]
    while len(values) > 1:
        values = [build.elemwise(combiner, a, b) for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]
