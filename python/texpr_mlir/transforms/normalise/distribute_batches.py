"""Give each statement of a `par` a `par` of its own, if an iteration is too large for one block to hold.

    texpr.par (%b) in (%B) {                         %t = texpr.let (%B, %N, %N)
      %t = texpr.let (%N, %N)                  =>    texpr.par (%b) in (%B) { t[%b, i, j] = x[%b, i, k] * x[%b, j, k] }
      t = f(x[%b]); y[%b] = g(t)                     texpr.par (%b) in (%B) { y[%b] = g(t[%b]) }
    }

A function that is called on each slice of a batch is then scheduled as if its statements had the batch's indices.
"""

import math
from collections.abc import Iterable

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_invariant, is_read_from_memory
from texpr_mlir.analysis.reductions import multiplies_matrices, updates_of
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.hints import hints_of, origin_of
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.native import free_values
from texpr_mlir.dialect.ops import BindOp, Edge, LetOp, ParOp, SeqOp, ViewOp, defining_op
from texpr_mlir.dialect.scopes import outermost_pars, pars_around
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import (
    clone_all,
    does_work,
    erase_unused,
    is_defined_in,
    nested,
    only_reads,
    statements,
)
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.redirects import redirect, replace_by_slice
from texpr_mlir.transforms.edits.rewriting import before, hoisted, index_names, not_negative
from texpr_mlir.transforms.edits.windows import composed, passes_down
from texpr_mlir.transforms.normalise.expand_fills import expand_fill

_MAX_TILE = 128 * 256  # The most sums that one block holds. Up to this, the loop is the user's own tiling.


def distribute_batches(function: func.FuncOp) -> None:
    for par in outermost_pars(function):
        has_parts = len(statements(par.body)) > 1 or any(isinstance(op, ViewOp) for op in par.body)
        if has_parts and _is_too_large(par) and _is_plain(par) and _reads_can_wait(par):
            journal.note(par, "each statement of this loop runs for all iterations at once")
            _distribute(par)
            erase_unused(function)


def _is_too_large(par: ParOp) -> bool:
    """By its products or, if it has only maps and other reductions, by its temporaries."""

    def is_large(extents: Iterable[Index]) -> bool:
        return math.prod(Facts(par).interval(extent).high for extent in extents) > _MAX_TILE

    products = [pars_around(loop)[:-1] for loop in nested(par, SeqOp) if multiplies_matrices(loop)]
    if products:
        nests = [loops for loops in products if loops and loops[-1].operation.block == par.body]
        return any(is_large(extent for loop in loops for extent in loop.extents) for loops in nests)
    steps = [op for op in statements(par.body) if len(op.regions) and not only_reads(op)]
    are_parallel = all(isinstance(op, ParOp) or (isinstance(op, SeqOp) and updates_of(op)) for op in steps)
    return are_parallel and any(is_large(extents_of(op.result)) for op in par.body if isinstance(op, LetOp))


def _is_plain(par: ParOp) -> bool:
    """Loops whose extents come from data have a way of their own, and one with padded windows is over tiles."""
    return (
        all(op.scope is None for op in nested(par, ParOp))
        and not (has_effects_by_hand(par) or nested(par, GenericOp) or any(map(hints_of, nested(par, BindOp))))
        and not any(is_read_from_memory(bound) for loop in nested(par, (ParOp, SeqOp)) for bound in loop.operands)
        and all(op.level is None and all(is_invariant(n, par) for n in op.operands) for op in nested(par, LetOp))
        and all(s.edge is not Edge.PAD for op in nested(par, ViewOp) if op.is_window for s in op.subscripts)
        and all(op.until is None for op in nested(par, SeqOp))
    )


def _steps_of(par: ParOp) -> list[list[ir.OpView]]:
    """Each statement, after the ops of the body whose values it needs."""
    needs: dict[ir.Value, set[int]] = {}
    ops, steps = list(par.body), []
    for number, op in enumerate(ops):
        own = {number}.union(*(needs.get(value, ()) for value in free_values(op)))
        needs |= dict.fromkeys(op.results, own)
        if not len(op.results):
            steps.append([ops[n] for n in sorted(own)])
    return steps


def _reads_can_wait(par: ParOp) -> bool:
    """Whether each element that is read between the statements can be read just before those that need it."""
    written = {op: effects_of(op).writes for op in par.body if does_work(op)}
    return not any(written[op] for op in written if len(op.results)) and not any(
        source.is_before_in_block(other) and other.is_before_in_block(last) and read & written[other]
        for *sources, last in _steps_of(par)
        for source in sources
        if (read := effects_of(source).touched)
        for other in written
    )


def _distribute(par: ParOp) -> None:
    for fill in [op for op in par.body if isinstance(op, BindOp) and op.is_fill]:
        expand_fill(fill, is_parallel=True)
    for let in [op for op in par.body if isinstance(op, LetOp)]:
        with before(par), let.location:
            counts = [not_negative(extent, Facts(par)) for extent in par.extents]
            whole = build.let_like(let, [*counts, *(hoisted(extent, par) for extent in extents_of(let.result))])
        replace_by_slice(let, whole, par.indices)
    for access in nested(par, (ViewOp, BindOp)):
        _look_through(access, par)
    for step in _steps_of(par):
        with before(par), origin_of(step[-1]):
            own_loop = build.par(par.extents, index_names(par))
        with ir.InsertionPoint(own_loop.body):
            clone_all(step, dict(zip(par.indices, own_loop.indices, strict=True)))
    par.erase()


def _look_through(access: ViewOp | BindOp, par: ParOp) -> None:
    """Outer windows come first, so each lies on a buffer that is as far down as it can be."""
    under = defining_op(access.base)
    is_whole = isinstance(access, BindOp) and access.is_fill
    if not isinstance(under, ViewOp) or not is_defined_in(access.base, par) or is_whole:
        return
    checked = [s for s in under.subscripts if s.edge is not Edge.INSIDE]
    if all(s.edge is Edge.CHECK and s.extent is None for s in checked) and passes_down(access.subscripts, under):
        with before(access), (under if checked else access).location:
            redirect(access, under.base, composed(access.subscripts, under))
