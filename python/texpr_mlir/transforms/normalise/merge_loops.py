"""Merge a `par` whose whole body is another `par` with it, unless that one was tiled for the threads of a block.

texpr.par (%i) in (%N) {
  texpr.par (%j) in (%M) { ... }   =>   texpr.par (%i, %j) in (%N, %M) { ... }
}

A triangle of sums becomes its square, whose other half keeps what it holds. That is twice the work, but can be tiled.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.expressions import build_poly, leaves, poly_of
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.analysis.placement import can_fault
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import BindOp, Kind, LetOp, Level, ParOp, SeqOp, ViewOp
from texpr_mlir.dialect.scopes import has_parallel_work, iterations_of, pars_around
from texpr_mlir.dialect.traverse import is_defined_in, move, nested, statements
from texpr_mlir.transforms.edits.rewriting import before, hoisted, index_names, take_body

_THREADS = range(32, 1025)  # Of a block.
_THREAD_TILE = range(257)  # The elements that one thread might be given.


def _is_thread_loop(par: ParOp) -> bool:
    if not has_parallel_work(par) or any(let.level is Level.SHARED for let in nested(par, LetOp)):
        return False
    return (iterations_of(par) or 0) in _THREADS and all(
        iterations_of(p) in _THREAD_TILE for p in nested(par, ParOp)[1:]
    )


def _as_square(outer: ParOp, inner: ParOp) -> ParOp | None:
    """What takes the inner loop's place, if each of its subscripts is an index that takes a whole axis."""
    accesses = [access for access in accesses_in(inner) if not is_defined_in(access.root, inner)]
    slopes = [poly_of(extent).coefficient(index) for extent in inner.extents for index in outer.indices]
    writes, sums = [access for access in accesses if access.writes], nested(inner, SeqOp)
    if len(inner.extents) != 1 or not {1, -1} & set(slopes) or len(writes) != 1 or len(sums) != 1:
        return None
    [index], write = inner.indices, writes[0].op
    ends = {
        Poly.atom(i): poly_of(n) for par in pars_around(inner) for i, n in zip(par.indices, par.extents, strict=True)
    }
    ends |= {Poly.atom(sums[0].index): poly_of(sums[0].bounds[1])}
    places = {
        place for access in accesses for level in access.levels() for place in level if ends.get(place[0]) != place[1]
    }
    if len(places) != 1 or (place := places.pop())[0].coefficient(index) != 1 or write != statements(inner.body)[-1]:
        return None
    if (
        not isinstance(write, BindOp)
        or write.atomic
        or can_fault(write, *nested(inner, ViewOp))
        or has_effects_by_hand(inner)
    ):
        return None
    # No two iterations write one element, and only its own reads it.
    is_own = all(a.root != writes[0].root or a.root_indices == writes[0].root_indices for a in accesses)
    is_own &= {place[0], *map(Poly.atom, outer.indices)} <= set(writes[0].root_indices)
    if not is_own or not all(is_invariant(n, outer) for n in (*sums[0].bounds, *leaves(place[1]))):
        return None
    with before(inner):
        first, square = build_poly(place[0] - Poly.atom(index)), build.par([build_poly(place[1])], index_names(inner))
    with ir.InsertionPoint(square.body), inner.location:
        own = build.index(indices.sub(square.indices[0], first))
        is_inside = indices.all_of([build.elemwise(Kind.GE, own, 0), build.elemwise(Kind.LT, own, inner.extents[0])])
    take_body(inner, square.body, [own])
    with before(write):
        old = build.read(write.base, write.subscripts)
        new = write.value
        if write.combiner is not None:
            new = build.cast(build.elemwise(write.combiner, build.cast(old, new.type), new), old.type)
        build.bind(write.base, write.subscripts, build.select(is_inside, new, old))
    write.erase()
    return square


def merge_loops(function: func.FuncOp) -> None:
    for outer in reversed(nested(function, ParOp)):
        body = statements(outer.body)
        if len(body) != 1 or not isinstance(inner := body[0], ParOp) or (outer.scope, inner.scope) != (None, None):
            continue
        inner = _as_square(outer, inner) or inner
        if _is_thread_loop(inner) or not all(is_invariant(extent, outer) for extent in inner.extents):
            continue
        rank = len(outer.extents)
        with before(outer):
            extents = [*outer.extents, *(hoisted(extent, outer) for extent in inner.extents)]
            merged = build.par(extents, [*index_names(outer), *index_names(inner)])
        take_body(outer, merged.body, merged.indices[:rank])
        move([inner], merged.body)
        take_body(inner, merged.body, merged.indices[rank:])
