"""Recognise a `seq` whose iterations only meet in combining updates, so that any thread may take any of them."""

from collections.abc import Callable, Sequence
from itertools import combinations

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_in, by_root
from texpr_mlir.analysis.expressions import leaves
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import BindOp, Edge, Kind, ParOp, SeqOp
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import is_defined_in, nested, only_reads, statements
from texpr_mlir.dialect.types import dtype_of


def updates_of(loop: SeqOp) -> list[BindOp]:
    """The loop's updates, each of one fixed element; or none if it is not such a reduction."""
    if loop.until is not None or loop.unroll or nested(loop, (ParOp, GenericOp)):
        return []
    updates = []
    for root, accesses in by_root(accesses_in(loop)).items():
        if is_defined_in(root, loop) or not any(access.writes for access in accesses):
            continue
        combiners = {access.combiner for access in accesses}
        if len(combiners) > 1 or None in combiners or any(a.is_atomic or not can_wait(a.op, loop) for a in accesses):
            return []
        updates += [access.op for access in accesses]
    return updates


def can_wait(update: BindOp, loop: ir.OpView, free: Sequence[ir.Value] = ()) -> bool:
    """Whether the terms may be combined with each other first, and with the element after the loop.

    Only the `free` indices of the loop may choose that element.
    """
    if update.is_fill or is_defined_in(update.base, loop):
        return False
    if not all(s.edge is not Edge.CHECK and is_invariant(s.start, loop, free) for s in update.subscripts):
        return False
    element, term = dtype_of(update.base.type), dtype_of(update.value.type)
    # A sum into a narrower element is rounded at each step, as written.
    return element == term or (element.is_float and term.is_float and update.combiner in (Kind.MIN, Kind.MAX))


def multiplies_matrices(loop: SeqOp, shifted: Callable[[Poly], Poly] = lambda index: index) -> bool:
    """Whether it reads two tensors along its index, of which each has a parallel index that the other lacks."""
    parallel = {index for par in pars_around(loop) for index in par.indices}
    reads = [{x for i in a.root_indices for x in leaves(shifted(i))} for a in accesses_in(loop) if not a.writes]
    owns = {frozenset(own & parallel) for own in reads if loop.index in own}
    return any(a - b and b - a for a, b in combinations(owns, 2))


def perfect_nest(loop: SeqOp, outer: ir.OpView) -> list[SeqOp]:
    """`loop` and each loop that is the whole body of the one before, with bounds that `outer` does not change."""
    nest: list[SeqOp] = []
    body = [loop]
    while len(body) == 1 and isinstance(inner := body[0], SeqOp) and inner.until is None:
        if not all(is_invariant(bound, outer) for bound in inner.bounds):
            break
        nest.append(inner)
        body = statements(inner.body)
    return nest


def only_update(nest: Sequence[SeqOp]) -> BindOp | None:
    """If a perfect nest is a reduction that only reads, and then makes one update: that."""
    work = [op for op in statements(nest[-1].body) if not only_reads(op)]
    return work[0] if len(work) == 1 and updates_of(nest[0]) == work else None
