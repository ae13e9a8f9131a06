"""Give each iteration the part of its range from data that no earlier one reaches, where it needs no atomics.

    texpr.par (%e, %n, %k) {                    (%taken[%e] is the greatest end of the ranges before %e)
      texpr.par (%a) in (%hi - %lo) {           texpr.par (%e) { (the rows from %taken[%e] on, as sums over %k) }
        y[%lo + %a, %n] add ... atomic    =>    texpr.par (%e) { (the rows before that, likewise but atomically) }
      }
    }

The first loop is a ragged product. The second has nothing to do unless offsets fall.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.expressions import build_poly, leaves, poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import (
    is_function_of_sizes,
    is_invariant,
    is_read_from_memory,
    slice_of,
    values_behind,
)
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import BindOp, Kind, ParOp, Subscript, ViewOp
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.traverse import clone_all, erase_unused, is_defined_in, nested, statements
from texpr_mlir.dialect.types import Index, index_type, scalar_type
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.nesting import dimensions_of
from texpr_mlir.transforms.edits.partial_sums import new_sum
from texpr_mlir.transforms.edits.rewriting import before, hoisted, index_names, not_negative, seq_nest


@dataclass(frozen=True)
class _Nest:
    outer: ParOp
    inner: ParOp
    update: BindOp
    owner: ir.Value  # The index that chooses the range.
    low: Poly
    kept: list[ir.Value]
    reduced: list[ir.Value]


def own_ranges(function: func.FuncOp) -> None:
    for nest in filter(None, list(map(_as_nest, outermost_pars(function)))):
        journal.note(
            nest.update, "only the parts of its ranges that lie before the end of an earlier one add atomically"
        )
        with before(nest.outer):
            taken = _ends_before(nest)
            for is_shared in (False, True):
                _add_part(nest, taken, is_shared=is_shared)
        nest.outer.erase()
        erase_unused(function)


def _as_nest(outer: ParOp) -> _Nest | None:
    loops, binds = [op for op in nested(outer) if len(op.regions)], nested(outer, BindOp)
    if len(loops) != 2 or len(binds) != 1 or not all(isinstance(op, ParOp) and op.scope is None for op in loops):
        return None
    inner, [update] = loops[1], binds
    work = [op for loop in loops for op in statements(loop.body) if not isinstance(op, ViewOp)]
    if work != [inner, update] or not update.atomic or update.combiner is None or len(inner.extents) != 1:
        return None
    accesses, along = accesses_in(outer), Poly.atom(inner.indices[0])
    is_plain = (
        sum(access.root == update.base for access in accesses) == 1
        and update.value.type == update.base.type.element_type
    )
    if not is_plain or not is_read_from_memory(inner.extents[0]) or not all(map(is_function_of_sizes, outer.extents)):
        return None
    kept = [index for index in outer.indices if any(s.start == index for s in update.subscripts)]
    moving = [s.start for s in update.subscripts if s.start not in kept and not is_invariant(s.start, outer)]
    low = poly_of(moving[0]) - along if len(moving) == 1 else along
    if not kept or any(is_defined_in(leaf, inner) for leaf in leaves(low)):
        return None
    used = values_behind([inner.extents[0], *leaves(low)], lambda value: not is_defined_in(value, outer))
    owners = [index for index in outer.indices if index in used]
    reduced = [index for index in outer.indices if index not in (*owners, *kept)]
    is_product = len(owners) == 1 and owners[0] not in kept and reduced
    return _Nest(outer, inner, update, owners[0], low, kept, reduced) if is_product else None


def _range_at(nest: _Nest, values: dict[ir.Value, ir.Value]) -> tuple[Index, Index]:
    """Its first index and its length. `values` has the owner, and gets what is built."""
    wanted = [nest.inner.extents[0], *leaves(nest.low)]
    clone_all(slice_of(wanted, lambda value: not is_defined_in(value, nest.outer)), values)
    return build_poly(nest.low, lambda leaf: values.get(leaf, leaf)), values[nest.inner.extents[0]]


def _ends_before(nest: _Nest) -> ir.Value:
    wide, ([count], [name]) = scalar_type(DType.I64), dimensions_of(nest.outer, [nest.owner])
    taken, reached = build.let([not_negative(count, Facts(nest.outer))], wide, "taken"), build.let([], wide, "reached")
    build.bind(reached, [], zero := build.constant(0, wide))
    with ir.InsertionPoint((loop := build.seq(0, count, name=name)).body):
        low, length = _range_at(nest, {nest.owner: loop.index})
        build.bind(taken, [loop.index], build.read(reached))
        end = build.cast(build.index(indices.add(low, length)), wide)
        build.bind(reached, [], build.elemwise(Kind.SELECT, build.elemwise(Kind.GT, length, 0), end, zero), Kind.MAX)
    return taken


def _add_part(nest: _Nest, taken: ir.Value, *, is_shared: bool) -> None:
    outer, update = nest.outer, nest.update
    with ir.InsertionPoint((par := build.par(*dimensions_of(outer, [nest.owner]))).body):
        low, length = _range_at(nest, values := {nest.owner: par.indices[0]})
        shared = indices.maximum(indices.sub(build.cast(build.read(taken, par.indices), index_type()), low), 0)
        skipped, count = (0, indices.minimum(length, shared)) if is_shared else (shared, indices.sub(length, shared))
        extents, names = dimensions_of(outer, nest.kept)
        rows = build.par([indices.maximum(count, 0), *extents], [*index_names(nest.inner), *names])
    with ir.InsertionPoint(rows.body), update.origin:
        values[nest.inner.indices[0]] = build.index(indices.add(rows.indices[0], skipped))
        values |= zip(nest.kept, rows.indices[1:], strict=True)
        total = new_sum(update)
        body, point = seq_nest(*dimensions_of(outer, nest.reduced))
        with ir.InsertionPoint(body):
            terms = values | dict(zip(nest.reduced, point, strict=True))
            build.bind(total, [], hoisted(update.value, outer, terms), update.combiner)
        element = [Subscript(hoisted(s.start, outer, values), None, s.edge) for s in update.subscripts]
        build.bind(update.base, element, build.read(total), update.combiner).atomic = is_shared
