"""Make a dimension of the groups that several statements spell by arithmetic, so that they can share a kernel.

    s(b) max=! x(b * 128 + c)          s(b) max=! xs(b, c)
    y(c) = x(c) / s(c / 128)     =>    ys(b, c) = xs(b, c) / s(b)

`xs` and `ys` are aliases. If `x` is a product's result, it gets that shape itself, so that it need not be stored.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in, by_root
from texpr_mlir.analysis.expressions import combine, evaluate, leaves, poly_of, same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.analysis.reductions import multiplies_matrices
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.ops import (
    BindOp,
    Edge,
    ElemwiseOp,
    Kind,
    LetOp,
    ParOp,
    SeqOp,
    Subscript,
    ViewOp,
    defining_op,
    literal_of,
    source_of,
)
from texpr_mlir.dialect.scopes import is_flat
from texpr_mlir.dialect.signature import strides_of
from texpr_mlir.dialect.traverse import ancestors, erase_unused, is_defined_in, nested, parent_of, replace, users_of
from texpr_mlir.dialect.types import Index, is_index
from texpr_mlir.transforms.edits.redirects import redirect
from texpr_mlir.transforms.edits.rewriting import before, hoisted, index_names, take_body

_LEAST_GROUP = 4
_TILE_GROUPS = range(32, 257)  # Those that can be the columns of a product's tile.
_MAX_MAPS = 8  # Between a product and its groups.
_COUNT = Poly.atom("groups")


_Lengths = dict[tuple[ir.Value, int], int]  # Of the groups along axes of tensors.


class _Grouped(NamedTuple):
    """A subscript `group * length + place`, where the two indices together take all of the axis."""

    access: ViewOp | BindOp
    axis: int
    group: ir.Value
    place: ir.Value
    length: int


def split_groups(function: func.FuncOp) -> None:
    def nests() -> list[ParOp]:
        return list(filter(is_flat, function.entry_block))

    reads = [(own, par) for par in nests() for own in _grouped(par)]
    lengths, results = {(own.access.base, own.axis): own.length for own, _ in reads}, _Lengths()
    for own, par in reads:
        if own.length in _TILE_GROUPS and _only_totals(own, par):
            results |= dict.fromkeys(_back_to_product(own.access.base, own.axis, _MAX_MAPS), own.length)
    for par in nests() if lengths else ():
        _split(par, lengths | results, results)
    found = {par: _to_alias(par) for par in nests()} if lengths else {}
    users = Counter(base for owns in found.values() for base in {own.access.base for own in owns})
    aliases: dict[tuple[ir.Value, int, int], ir.Value] = {}
    for par in [par for par, owns in found.items() if any(_is_worth(own, par, users) for own in owns)]:
        for own in {own.access: own for own in found[par]}.values():
            _alias(own, par, aliases)
    for (tensor, axis, length), alias in aliases.items():
        if (tensor, axis) in results:
            _reshape(source_of(tensor, LetOp), alias, axis, length)
    if lengths:
        erase_unused(function)


def _only_totals(own: _Grouped, par: ParOp) -> bool:
    """Whether the loop has one total for each group, unlike a product that takes the groups as its depth."""
    loops = nested(par, SeqOp)
    is_along = [loop.index for loop in loops] == [own.place] and not multiplies_matrices(loops[0])
    return is_along and len(par.indices) <= len(own.access.subscripts)


def _back_to_product(tensor: ir.Value, axis: int, maps: int) -> list[tuple[ir.Value, int]]:
    """The same axis of each temporary from this one back to a product's result, if only maps lie between them."""
    let, writes = defining_op(tensor), [op for op in users_of(tensor) if isinstance(op, BindOp) and not op.is_fill]
    if not isinstance(let, LetOp) or let.level is not None or len(writes) != 1 or not maps:
        return []
    index, par = writes[0].subscripts[axis].start, parent_of(writes[0])
    if par is None or not is_flat(par) or isinstance(index, int):
        return []
    if loops := nested(par, SeqOp):
        return [(tensor, axis)] * any(map(multiplies_matrices, loops))
    sources = [(x.base, n) for x in nested(par, ViewOp) for n, s in enumerate(x.subscripts) if index == s.start]
    earlier = [own for source in dict.fromkeys(sources) for own in _back_to_product(*source, maps - 1)]
    return [(tensor, axis), *earlier] if earlier else []


def _reshape(let: LetOp, alias: ir.Value, axis: int, length: int) -> None:
    """If nothing but fills has the old shape any more."""
    fills = [user for user in users_of(let.result) if user != alias.owner]
    if all(isinstance(fill, BindOp) and fill.is_fill for fill in fills):
        with before(let):
            extents = extents_of(let.result)
            extents[axis : axis + 1] = indices.div(extents[axis], length), length
            reshaped = build.let_like(let, extents)
        replace(alias.owner, reshaped)
        replace(let, reshaped)


def _to_alias(par: ParOp) -> list[_Grouped]:
    """An alias counts as another tensor within a loop, so one that the loop writes must have a single name there."""
    owns = list(_grouped(par))
    forms = {own.access: (own.axis, own.length) for own in owns}
    written = {root: found for root, found in by_root(accesses_in(par)).items() if any(a.writes for a in found)}
    return [own for own in owns if len({forms.get(a.op) for a in written.get(own.access.base, ())}) <= 1]


def _is_worth(own: _Grouped, par: ParOp, users: Counter[ir.Value]) -> bool:
    """Several statements may then share a kernel. A product that sums over both indices may take them as one."""
    return users[own.access.base] > 1 or own.group not in par.indices


def _counts_groups(count: Index, extent: Index, length: int, facts: Facts) -> bool:
    """Whether `count * length` is the extent, however the count was rounded."""
    sizes = set(leaves(poly_of(extent)))
    if poly_of(count) * length == poly_of(extent):
        return True
    if len(sizes) != 1 or poly_of(extent) != Poly.atom(*sizes) or not facts.is_multiple(extent, length):
        return False

    def apply(kind: Kind, *operands: Any) -> Poly | None:
        left, right = (Poly() + operand for operand in operands)
        return left if (kind, left, right) == (Kind.MAX, _COUNT, Poly()) else combine(kind, left, right)

    return bool(evaluate(poly_of(count), lambda x: _COUNT * length if x in sizes else Poly.atom(x), apply) == _COUNT)


def _grouped(par: ParOp) -> Iterator[_Grouped]:
    counts = dict(zip(par.indices, par.extents, strict=True))
    for access in nested(par, (ViewOp, BindOp)):
        base, is_window = access.base, isinstance(access, ViewOp) and access.is_window
        if is_window or root_of(base) != base or strides_of(base) or is_defined_in(base, par):
            continue
        loops = (loop for loop in ancestors(access) if isinstance(loop, SeqOp))
        places = counts | {loop.index: loop.bounds[1] for loop in loops if loop.bounds[::2] == [0, 1]}
        lengths = {place: n for place, n in places.items() if isinstance(n, int) and n >= _LEAST_GROUP}
        for axis, subscript in enumerate(access.subscripts):
            poly, extent = poly_of(subscript.start), extents_of(base)[axis]
            for place, length in lengths.items() if subscript.edge is Edge.INSIDE else ():
                for group in counts if place in counts else places:
                    is_spelt = poly == Poly.atom(group) * length + Poly.atom(place)
                    if is_spelt and _counts_groups(places[group], extent, length, Facts(par)):
                        yield _Grouped(access, axis, group, place, length)


def _split(par: ParOp, lengths: _Lengths, results: _Lengths) -> None:
    """An index that runs along a grouped axis, if that is one of the `results` or the body divides it into groups."""
    for access in nested(par, (ViewOp, BindOp)):
        for axis, subscript in enumerate(access.subscripts):
            length, index = lengths.get((access.base, axis)), subscript.start
            if length is None or isinstance(index, int) or index not in par.indices:
                continue
            at = par.indices.index(index)
            digits = [op for op in users_of(index) if isinstance(op, ElemwiseOp) and op.kind in (Kind.DIV, Kind.REM)]
            digits = [op for op in digits if op.operands[0] == index and literal_of(op.operands[1]) == length]
            is_wanted = (digits and isinstance(access, ViewOp)) or (access.base, axis) in results
            if is_wanted and same(par.extents[at], extents_of(access.base)[axis]):
                with before(par):
                    extents, names = list(par.extents), index_names(par)
                    extents[at : at + 1] = indices.div(extents[at], length), length
                    new = build.par(extents, [*names[:at], "group", *names[at:]])
                group, place = new.indices[at : at + 2]
                for op in digits:
                    replace(op, group if op.kind is Kind.DIV else place)
                with ir.InsertionPoint(new.body), par.origin:
                    whole = indices.add(indices.mul(group, length), place)
                take_body(par, new.body, [*new.indices[:at], whole, *new.indices[at + 2 :]])
                return


def _alias(own: _Grouped, par: ParOp, aliases: dict[tuple[ir.Value, int, int], ir.Value]) -> None:
    access, key = own.access, (own.access.base, own.axis, own.length)
    if key not in aliases:
        with before(par):
            extents = extents_of(access.base)
            extents[own.axis : own.axis + 1] = indices.div(hoisted(extents[own.axis], par), own.length), own.length
            aliases[key] = build.alias(access.base, extents)
            _unify(extents[own.axis], extents_of(access.base)[own.axis], own.length, par)
    subscripts = access.subscripts
    subscripts[own.axis : own.axis + 1] = Subscript(own.group), Subscript(own.place)
    with before(access):
        redirect(access, aliases[key], subscripts)


def _unify(count: Index, extent: Index, length: int, par: ParOp) -> None:
    """Give every count of the groups one spelling."""
    facts = Facts(par)
    for op in list(par.operation.block) if not isinstance(count, int) else ():
        is_other = isinstance(op, ElemwiseOp) and is_index(op.result) and not same(op.result, count)
        if is_other and _counts_groups(op.result, extent, length, facts):
            with before(op):
                replace(op, build.index(indices.div(extent, length)))
