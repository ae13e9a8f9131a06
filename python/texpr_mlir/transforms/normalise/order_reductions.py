"""Decide how the iterations of a `par` that update one element take turns.

A scatter becomes atomic. Any other reduction must give the same bits on every run, so its dimensions become `seq`
loops, unless that would leave no parallel work and the order cannot matter.

    texpr.par (%i, %k) in (%N, %K) {          texpr.par (%i) in (%N) {
      texpr.bind %y[%i] add %v          =>      texpr.seq %k in 0 to %K { texpr.bind %y[%i] add %v }
    }                                         }

Where the loop also has other work, it stays parallel: each iteration keeps its term, and a loop after it sums them.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.constraints import Constraints
from texpr_mlir.analysis.dependences import Collision, collisions, takes_own_slices
from texpr_mlir.analysis.expressions import leaves
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.reductions import can_wait
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import BindOp, Edge, Kind, ParOp, Subscript
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import has_parallel_work, is_batch_invariant, pars_around
from texpr_mlir.dialect.traverse import is_defined_in, move, nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.edits.nesting import dimensions_of
from texpr_mlir.transforms.edits.redirects import redirect
from texpr_mlir.transforms.edits.rewriting import (
    at_end_of,
    before,
    hoisted,
    not_negative,
    seq_nest,
    take_body,
)


def order_reductions(function: func.FuncOp) -> None:
    for loop in reversed(nested(function, ParOp)):
        if loop.scope is None:
            _order(loop, [collision for collision in collisions(loop) if collision.is_reduction])


def _order(loop: ParOp, reductions: list[Collision]) -> None:
    scattered = {collision.first.root for collision in reductions if _is_scatter(loop, collision)}
    regular = [collision for collision in reductions if collision.first.root not in scattered]
    serial = {index for collision in regular for index in collision.indices}
    updates = list(dict.fromkeys(access.op for c in regular for access in (c.first, c.second)))
    free = [index for index in loop.indices if index not in serial]
    waits = all(can_wait(update, loop, free) for update in updates)
    if not free and not waits and all(map(_commutes, updates)):
        serial = set()
    for collision in reductions:
        if collision.first.root in scattered or not serial:
            if is_batch_invariant(loop) and not _commutes(collision.first.op):
                message = f"`{buffer_name(collision.first.root)}` cannot be invariant: this scatter adds in any order"
                raise error_at(collision.first.op, message, help="gather the terms of each row, and sum them")
            collision.first.op.atomic = collision.second.op.atomic = True
    if serial and waits and _does_more_than(loop, updates):
        for update in updates:
            _defer(update, loop, serial)
    elif serial:
        _serialise(loop, serial)


def _is_scatter(loop: ParOp, collision: Collision) -> bool:
    """Whether data decides which elements are updated: through an index, or the bounds of an inner loop."""
    places = [*collision.first.root_indices, *collision.second.root_indices]
    constraints = Constraints(loop)
    for index in places:
        constraints.term(index)
    inner = [leaf for index in places for leaf in leaves(index) if isinstance(leaf, ir.BlockArgument)]
    by_inner_loop = any(is_defined_in(leaf, loop) and leaf not in loop.indices for leaf in inner)
    return not constraints.exact_inside or (by_inner_loop and not collision.constraints.exact_inside)


def _commutes(update: BindOp) -> bool:
    """Whether updates like this one give the same bits in any order."""
    element, value = dtype_of(update.base.type), dtype_of(update.value.type)
    if element.is_float or value.is_float:
        return element.is_float and value.is_float and update.combiner in (Kind.MIN, Kind.MAX)
    return element == value or (element.bits > 1 and update.combiner not in (Kind.MIN, Kind.MAX))


def _does_more_than(loop: ParOp, updates: list[BindOp]) -> bool:
    """Whether a kernel's loop has work beside these updates that would suffer from running in order."""
    others = [a for a in accesses_in(loop) if a.writes and a.op not in updates and not is_defined_in(a.root, loop)]
    return not pars_around(loop) and (bool(others) or has_parallel_work(loop))


def _defer(update: BindOp, loop: ParOp, serial: set[ir.Value]) -> None:
    """Let each iteration update an element of its own, and combine those after the loop."""
    type_, combiner, facts = update.value.type, update.combiner, Facts(loop)
    with before(loop), update.origin:
        terms = build.let([not_negative(extent, facts) for extent in loop.extents], type_, "terms")
    with before(loop.body.operations[0]), update.origin:
        build.bind(terms, loop.indices, build.identity_constant(combiner, type_))
    with ir.InsertionPoint.after(loop), update.origin:
        block, point = _ordered_nest(loop, serial)
        with ir.InsertionPoint(block):
            given = dict(zip(loop.indices, point, strict=True))
            # A condition in the loop may have been what kept these in bounds.
            element = [Subscript(hoisted(s.start, loop, given), edge=Edge.PAD) for s in update.subscripts]
            bind = build.bind(update.base, element, term := build.read(terms, point), combiner)
    if pars_around(bind) and not takes_own_slices(pars_around(bind)[0], root_of(update.base)):
        with before(bind):  # Where the loop had no term, the element may be another iteration's.
            counts = build.elemwise(Kind.NE, term, build.identity_constant(combiner, type_))
            move([bind], build.branch(counts).then_block)
    with before(update):
        redirect(update, terms, loop.indices)


def _serialise(loop: ParOp, serial: set[ir.Value]) -> None:
    with before(loop):
        block, point = _ordered_nest(loop, serial)
    take_body(loop, block, point)


def _ordered_nest(loop: ParOp, serial: set[ir.Value]) -> tuple[ir.Block, list[ir.Value]]:
    """Loops over the same points with the serial indices innermost: their body, and their indices in the old order."""
    outer, inner = [i for i in loop.indices if i not in serial], [i for i in loop.indices if i in serial]
    par = build.par(*dimensions_of(loop, outer)) if outer else None
    with at_end_of(None if par is None else par.body):
        block, made = seq_nest(*dimensions_of(loop, inner))
    new = dict(zip([*outer, *inner], made if par is None else [*par.indices, *made], strict=True))
    return block, [new[index] for index in loop.indices]
