"""Keep what a partial tile reads beyond its tensor from changing any result, or refuse the program.

    top max= x[t * 8 + j pad]              top max= t * 8 + j < N ? x[t * 8 + j pad] : -inf
    h[bin[t * 8 + j pad]] += 1        =>   if t * 8 + j < N { h[bin[t * 8 + j pad]] += 1 }
    y[t * 8 + j pad] = x[t * 8 + j pad]    y[t * 8 + j pad] = x[t * 8 + j pad]

A map, and a sum or a product of the zeros that such reads give, need no mask and get none.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import is_written_in
from texpr_mlir.analysis.expressions import build_poly, leaves, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.products import factors_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, level_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.instructions import REDUCTIONS
from texpr_mlir.dialect.ops import BindOp, Kind, LetOp, ParOp, SeqOp, ViewOp, defining_op
from texpr_mlir.dialect.traverse import ancestors, move, nested, parent_of, statements, users_of
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.overhang.absences import FORGIVEN, Absence, Absences, is_inside, is_loop_index
from texpr_mlir.transforms.overhang.following import Follower


def mask_overhang(function: func.FuncOp) -> None:
    forgiven = [op for op in nested(function, (ViewOp, BindOp)) if FORGIVEN in op.attributes]
    if not forgiven:
        return
    follower = Follower()
    follower.follow(function.entry_block)
    for op in forgiven:
        del op.attributes[FORGIVEN]
    skips = dict(follower.skips)
    for op, absences in follower.masks.items():
        if absences and not _mask(op, absences, follower.values):
            skips[op] = [*skips[op], *absences]
    # A guard can use what an earlier op gives, so each is built before any op is wrapped.
    tests = []
    for op, absences in skips.items():
        if absences:
            with before(op):
                tests.append((op, _present(absences)))
    for op, test in tests:
        with before(op):
            _skip(op, test)


def _present(absences: Sequence[Absence], given: dict[Any, ir.Value] | None = None) -> ir.Value:
    def is_negative(poly: Poly) -> ir.Value:
        positive = Poly({monomial: factor for monomial, factor in poly.terms.items() if factor > 0})
        sides = (build_poly(side, lambda leaf: (given or {}).get(leaf, leaf)) for side in (positive, positive - poly))
        return build.elemwise(Kind.LT, *sides)

    def fails(polys: Sequence[Poly], when: Sequence[tuple[ir.Value, bool]]) -> ir.Value:
        others = (build.elemwise(Kind.NOT, test) if holds else test for test, holds in when)
        return reduce(lambda a, b: build.elemwise(Kind.OR, a, b), [*map(is_negative, polys), *others])

    return indices.all_of(fails(*parts) for parts in dict.fromkeys((a.polys, a.when) for a in absences))


def _or_else(test: ir.Value, value: ir.Value, combiner: Kind) -> ir.Value:
    return build.select(test, value, build.identity_constant(combiner, value.type))


def _mask(op: ir.OpView, absences: list[Absence], known: dict[ir.Value, Absences]) -> bool:
    """Have a reduction take its identity. That keeps its loops in a form that the scheduler knows, as no `if` does."""
    if not isinstance(op, BindOp):
        position, combiner = 0, REDUCTIONS[op.callee.value]
    elif op.combiner is not None and op.value.type == op.base.type.element_type and not op.atomic:
        position, combiner = 1, op.combiner
        if combiner is Kind.ADD and _mask_factors(op, absences, known):
            return True
    else:
        return False
    with before(op):
        op.operands[position] = _or_else(_present(absences), op.operands[position], combiner)
    return True


def _mask_factors(op: BindOp, absences: list[Absence], known: dict[ir.Value, Absences]) -> bool:
    """A product of two matrices stays one if it reads copies of them that are 0 where they must not count."""
    makers = [defining_op(factor) for factor in factors_of(op.value) or ()]
    reads = [read for read in makers if isinstance(read, ViewOp) and len(users_of(read.result)) == 1]
    if not reads or len(reads) < len(makers):
        return False
    zeros = [[a.polys for a, is_zero in known[read.result].items() if is_zero and not a.when] for read in reads]
    needs = [(read, [a for a in absences if a.polys not in own]) for read, own in zip(reads, zeros, strict=True)]
    plans = [(read, own, _place_of_copy(read, own)) for read, own in needs if own]
    if any(place is None for _, _, place in plans):
        return False
    for read, own, place in plans:
        with before(place):
            extents = extents_of(read.base)
            copy = build.let(extents, read.result.type, f"{buffer_name(read.base)}_masked", level_of(read.base))
            loop = build.par(extents)
            with ir.InsertionPoint(loop.body):
                test = _present(own, {s.start: index for s, index in zip(read.subscripts, loop.indices, strict=True)})
                build.bind(copy, loop.indices, _or_else(test, build.read(read.base, loop.indices), Kind.ADD))
        read.operands[0] = copy
    return True


def _place_of_copy(read: ViewOp, absences: list[Absence]) -> ir.OpView | None:
    """The loop before which the tile that it reads can be masked."""
    own: list[ir.Value] = [subscript.start for subscript in read.subscripts]
    if len(set(own)) != 2 or len(own) != 2 or not all(map(is_loop_index, own)) or any(a.when for a in absences):
        return None
    loop = [op for op in ancestors(read) if any(index.owner.owner.opview == op for index in own)][-1]
    while isinstance(parent := parent_of(loop), ParOp | SeqOp) and statements(parent.body) == [loop]:
        loop = parent
    others = (leaf for a in absences for poly in a.polys for leaf in leaves(poly) if leaf not in own)
    is_fixed = all(poly_of(extent).constant is not None for extent in extents_of(read.base))
    is_tile = is_fixed and isinstance(defining_op(read.base), LetOp)
    changes = is_written_in(loop, read.base)
    return loop if is_tile and not changes and not any(is_inside(v, loop) for v in (read.base, *others)) else None


def _skip(op: ir.OpView, test: ir.Value) -> None:
    if isinstance(op, scf.ConditionOp):
        op.operands[0] = build.elemwise(Kind.AND, op.operands[0], test)
        return
    if not len(op.results):
        move([op], build.branch(test).then_block)
        return
    branch = scf.IfOp(test, [result.type for result in op.results], has_else=True)
    for old, new in zip(op.results, branch.results, strict=True):
        old.replace_all_uses_with(new)
    move([op], branch.then_block)
    scf.YieldOp(list(op.results), ip=ir.InsertionPoint(branch.then_block))
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp([build.constant(0, result.type) for result in op.results])
