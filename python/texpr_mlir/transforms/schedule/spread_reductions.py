"""Let the threads of a block share a reduction that each of them would otherwise carry out alone.

                                             texpr.par (%t) in (256) { sums[%t] = (the sum of every 256th term) }
    texpr.seq %k in 0 to %K { s += v }  =>   total() +=! sums(t)
                                             s += total

The order is fixed, so the result has the same bits on every run.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.dependences import takes_own_slices
from texpr_mlir.analysis.reductions import updates_of
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.ops import Kind, LetOp, Level, SeqOp
from texpr_mlir.dialect.scopes import is_block_level, launch_of, outermost_pars
from texpr_mlir.dialect.structured import build_copy, build_structured
from texpr_mlir.dialect.traverse import blocks_of, erase_unused, nested
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.edits.partial_sums import TEAM_THREADS, flatten, may_reach, sum_part, target_of_update
from texpr_mlir.transforms.edits.rewriting import before

_LEAST_TERMS = 64  # Fewer take no longer than combining the threads' sums does.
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
    are_own = [takes_own_slices(launch_of(loop), root_of(update.base)) for update in updates]
    with before(loop):
        sums = [build.let([TEAM_THREADS], update.value.type, "sums") for update in updates]
        threads = build.par([TEAM_THREADS], ["thread"])
        for update, buffer, is_own in zip(updates, sums, are_own, strict=True):
            element, total = target_of_update(update, loop), _total(buffer, update.combiner)
            # Where the loop had no term, the element may be another block's.
            with when(*([] if is_own else [(Kind.NE, total, build.identity_constant(update.combiner, total.type))])):
                build.bind(update.base, element, total, update.combiner)
        with ir.InsertionPoint(threads.body):
            values = sum_part(loop, updates, (threads.indices[0], terms, TEAM_THREADS))
            for buffer, value in zip(sums, values, strict=True):
                build.bind(buffer, threads.indices, value)


def _total(sums: ir.Value, combiner: Kind) -> ir.Value:
    type_ = sums.type.element_type
    total, parts = build.let([], type_, "total", Level.REG), build.let([TEAM_THREADS], type_, "parts", Level.REG)
    build_copy(sums, parts)
    build_structured([total], [()], lambda _: build.identity_constant(combiner, type_))
    build_structured([parts, total], [(0,), ()], lambda elements: build.elemwise(combiner, *elements[::-1]))
    return build.read(total)
