"""Rewrite a reduction so that parts of its range can be summed apart."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.host import is_host_value
from texpr_mlir.analysis.reductions import perfect_nest, updates_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import BindOp, Edge, SeqOp, Subscript
from texpr_mlir.dialect.traverse import blocks_of, move
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.rewriting import before, hoisted, not_negative, take_body

# A block's threads, and the fewest terms that are worth that many.
TEAM_THREADS = 256
LEAST_TERMS = 2 * TEAM_THREADS


def trip_counts(nest: Sequence[SeqOp], outer: ir.OpView) -> list[Index]:
    """Built at the insertion point, which is outside `outer`."""
    bounds = [[hoisted(bound, outer) for bound in loop.bounds] for loop in nest]
    facts = Facts(outer)
    return [not_negative(indices.cdiv(indices.sub(upper, lower), step), facts) for lower, upper, step in bounds]


def may_reach(loop: SeqOp, least_terms: int) -> bool:
    """Whether a perfect nest can have that many iterations. This may leave unused ops before it."""
    with before(loop):
        terms = indices.product(trip_counts(perfect_nest(loop, loop), loop))
    return not isinstance(terms, int) or terms >= least_terms


def long_totals(block: ir.Block, least_terms: int = LEAST_TERMS) -> list[SeqOp]:
    """The reductions in host code that are worth a grid. Under control that depends on data, there is one block."""
    found = []
    for op in list(block):
        if not isinstance(op, SeqOp | scf.IfOp) or len(op.results) or not all(map(is_host_value, op.operands)):
            continue
        if not isinstance(op, SeqOp) or not updates_of(op):
            found += [loop for inner in blocks_of(op) for loop in long_totals(inner, least_terms)]
        elif all(is_host_value(b) for loop in perfect_nest(op, op) for b in loop.operands) and may_reach(
            op, least_terms
        ):
            found.append(op)
    return found


def flatten(loop: SeqOp) -> SeqOp:
    """Replace a perfect nest by one loop that counts its iterations from 0."""
    nest = perfect_nest(loop, loop)
    with before(loop):
        counts = trip_counts(nest, loop)
        starts = [[hoisted(bound, loop) for bound in inner.bounds[::2]] for inner in nest]
        total = indices.product(counts)
        counts = [indices.maximum(count, 1) for count in counts]  # A divisor that is known to be positive is cheaper.
        flat = build.seq(0, total, name="term")
        with ir.InsertionPoint(flat.body):
            rest, point = flat.index, list[Index]()
            for depth, (count, (lower, step)) in reversed(list(enumerate(zip(counts, starts, strict=True)))):
                # The outermost digit is in range already, but only with a remainder can that be proved again.
                digit = indices.rem(rest, count) if len(nest) > 1 else rest
                point.insert(0, indices.add(indices.mul(digit, step), lower))
                rest = indices.div(rest, count) if depth else rest
    for inner, index in zip(nest, point, strict=True):
        move([inner], flat.body)
        take_body(inner, flat.body, [index])
    return flat


def new_sum(update: BindOp) -> ir.Value:
    """A variable that holds the identity of an update's operator."""
    type_ = update.value.type
    total = build.let([], type_, "sum")
    build.bind(total, [], build.identity_constant(update.combiner, type_))
    return total


def target_of_update(update: BindOp, loop: SeqOp) -> list[Subscript]:
    """The updated element, for use outside the loop: there it may be out of bounds, if the loop never updates it."""
    return [Subscript(hoisted(s.start, loop), edge=Edge.PAD) for s in update.subscripts]


def sum_part(loop: SeqOp, updates: Sequence[BindOp], bounds: tuple[Index, Index, Index]) -> list[ir.Value]:
    """Move a flat loop's body to the insertion point, with these bounds, and give the sum of each update's terms."""
    totals = [new_sum(update) for update in updates]
    for update, total in zip(updates, totals, strict=True):
        with before(update):
            build.bind(total, [], update.value, update.combiner)
        update.erase()
    part = build.seq(*bounds, name="term")
    values = [build.read(total) for total in totals]
    take_body(loop, part.body, [part.index])
    return values
