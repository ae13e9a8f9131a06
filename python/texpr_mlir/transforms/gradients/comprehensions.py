"""Find the comprehensions in loops, however they were spelt.

par (N, M) |i, j| {
    let sum = 0                                 sum(i, j) +=! a(i, k) * b(k, j)
    seq K |k| { sum += a[i, k] * b[k, j] }  =>  c(i, j) = tanh(sum(i, j))
    c[i, j] = tanh(sum)
}
"""

from collections.abc import Collection, Container, Sequence
from dataclasses import replace

from texpr_mlir.analysis.expressions import Dimension
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.transforms.gradients.formulas import Formulas, Tensor, indices_of, tensor_of
from texpr_mlir.transforms.gradients.statements import Assign, Branch, Let, Loop, Statement, with_each
from texpr_mlir.transforms.terms.algebra import Term, dimensions_in, reads_in


def determines(f: Formulas, subscripts: Sequence[Term], indices: Collection[int]) -> bool:
    """Whether different values of the indices give different elements. Errs towards no."""
    left = set(indices)
    for subscript in [*subscripts, *subscripts]:
        if len(own := subscript.dimensions & left) == 1:
            poly, atom = f.poly(subscript), Dimension(min(own))
            if (factor := poly.coefficient(atom)) and own.isdisjoint(dimensions_in(poly - Poly.atom(atom) * factor)):
                left -= own
    return not left


def gathered(f: Formulas, loop: Loop) -> list[Statement]:
    """The loop as comprehensions, if it is some."""
    if loop.attributes or not loop.ranges:
        return [loop]
    if len(loop.body) == 1 and isinstance(only := _unguarded(f, loop.body[0]), Assign):
        return [_absorbed(f, loop, only) or loop]
    return _distributed(f, loop) or [loop]


def _unguarded(f: Formulas, statement: Statement) -> Statement:
    """`if c { t += x }` adds nothing otherwise."""
    match statement:
        case Branch(condition, (Assign(combiner=Kind() as combiner, ranges=(), reduced=()) as only,), ()):
            is_always_there = not only.target.indices and only.tensor.window is None
            if is_always_there and only.value.type == only.tensor.element and only.tensor.dtype.is_float:
                nothing = f.identity(combiner, only.value.type)
                return replace(only, value=f.apply(Kind.SELECT, condition, only.value, nothing))
    return statement


def _absorbed(f: Formulas, loop: Loop, only: Assign) -> Assign | None:
    root, is_float = only.tensor.root, only.tensor.dtype.is_float
    is_injective = determines(f, only.target.indices, indices_of([*loop.ranges, *only.ranges]))
    rereads = [read for read in reads_in(only.terms) if tensor_of(read).root is root]
    if not loop.is_parallel and rereads and not (is_injective and set(rereads) == {only.target}):
        return None
    is_exact = only.value.type == only.tensor.element or (is_float and only.value.dtype.is_float)
    can_total = only.combiner is not None and only.reducer in (None, only.combiner) and is_exact and not rereads
    outside = only.target.dimensions.union(*(range_.dimensions for range_ in only.ranges))
    totals = [range_ for range_ in loop.ranges if can_total and range_.index not in outside]
    kept = [range_ for range_ in loop.ranges if range_ not in totals]
    if kept and not (loop.is_parallel or is_injective or (can_total and only.value.type == only.tensor.element)):
        return None
    reducer = only.combiner if totals else only.reducer
    return replace(only, ranges=(*kept, *only.ranges), reduced=(*totals, *only.reduced), reducer=reducer)


def _distributed(f: Formulas, loop: Loop) -> list[Statement] | None:
    """A `par` has no races, so its statements may run in turn, with an element of each scalar for each point."""
    lets = [statement.tensor for statement in loop.body if isinstance(statement, Let)]
    assigns = [statement for statement in loop.body if isinstance(statement, Assign)]
    is_plain = not any(t.extents or t.window or t.attributes for t in lets) and not any(a.ranges for a in assigns)
    is_box = not any(range_.dimensions or range_.has_data for range_ in loop.ranges)
    if not (loop.is_parallel and is_plain and is_box) or len(lets) + len(assigns) < len(loop.body):
        return None
    extents, axes = tuple(f.clamped(r.upper) for r in loop.ranges), tuple(r.index for r in loop.ranges)
    wide = {tensor: Tensor(tensor.name, tensor.element, extents, axes) for tensor in lets}

    def widened(read: Term) -> Term | None:
        return f.element(wide[tensor_of(read)]) if tensor_of(read) in wide else None

    found: list[Statement] = [Let(tensor, origin=loop.origin) for tensor in wide.values()]
    for assign in assigns:
        own = with_each(assign, Term, lambda term: f.with_reads(term, widened))
        found.append(_absorbed(f, loop, own) or replace(own, ranges=loop.ranges))
    return found


def joined(f: Formulas, block: Sequence[Statement], is_read_once: Container[Tensor]) -> list[Statement]:
    """Join each reduction with the statement that starts it, and with the one that takes it from its accumulator."""
    found: list[Statement] = []
    for statement in block:
        found.append(statement)
        match found[-2:]:
            case [Assign(reduced=()) as start, Assign(reducer=Kind() as reducer) as total] if (
                start.tensor is total.tensor
                and start.defines
                and total.is_whole
                and total.tensor not in total.reads
                and total.combiner is reducer
                and total.value.type == total.tensor.element
                and start.value.number == build.identity(reducer, total.tensor.dtype)
            ):
                found[-2:] = [replace(total, combiner=None)]
        match found[-3:]:
            case [Let(held), Assign(ranges=(), combiner=None) as total, Assign(ranges=(), reduced=()) as taker] if (
                held in is_read_once and not held.extents and not held.attributes and total.tensor is held
            ):
                is_cast = taker.value.kind is Kind.CAST and taker.combiner is None
                is_taken = (taker.value.operands[0] if is_cast else taker.value) is total.target
                is_taken &= taker.combiner in (None, Kind.ADD, total.reducer)
                if is_taken and total.reduced and taker.tensor is not held and not _is_used_again(held, block, taker):
                    found[-3:] = [replace(taker, value=total.value, reduced=total.reduced, reducer=total.reducer)]
    return found


def _is_used_again(tensor: Tensor, block: Sequence[Statement], after: Statement) -> bool:
    return any(tensor in later.reads or tensor in later.writes for later in block[block.index(after) + 1 :])
