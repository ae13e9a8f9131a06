"""Gathers and scatters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models import terms
from texpr_mlir.frontend.models.arrangement import extents
from texpr_mlir.frontend.models.indices import Index, as_poly, digits, divide, is_natural, product, remainder, spell
from texpr_mlir.frontend.models.rules.pointwise import converted
from texpr_mlir.frontend.models.rules.site import Site, operand, rule
from texpr_mlir.frontend.models.rules.views import start_of, wrapped
from texpr_mlir.frontend.models.terms import Read, Term, as_index, binary, choose, compare
from texpr_mlir.frontend.models.values import Point, Value, changed, of_tensor

_COMBINERS = {"sum": "+=", "add": "+=", "mean": "+=", "prod": "*=", "multiply": "*=", "amax": "max=", "amin": "min="}
Source = Callable[[Point], Point]


def _gathered(site: Site, x: Value, source: Source) -> Value:
    """Subscripts that are not known to be inside must meet the tensor itself, which checks them."""
    point = source([Index(extent).poly for extent in site.shape])
    is_inside = all(is_natural(i) and is_natural(extent - 1 - i) for i, extent in zip(point, x.shape, strict=True))
    is_inside |= x.sample()[1].number is not None
    return replace((x if is_inside else site.body.plain(x)).view(site.shape, source), label=site.body.label)


@rule("embedding")
def embedding(site: Site, table: Value, ids: Value, *_: Any) -> Value:
    return _gathered(site, table, lambda p: (as_index(ids.at(p[:-1])), p[-1]))


def _along(x: Value, axis: int, positions: Value) -> Source:
    """The element of `x` that each of the positions picks."""
    return lambda p: changed(p, x.axis(axis), as_index(positions.at(p[: positions.rank])))[: x.rank]


@rule("gather.default")
def gather(site: Site, x: Value, axis: int, positions: Value, _: Any) -> Value:
    return _gathered(site, x, _along(x, axis, positions))


@rule("index_select.default")
def index_select(site: Site, x: Value, axis: int, positions: Value) -> Value:
    axis = x.axis(axis)
    return _gathered(site, x, lambda p: changed(p, axis, as_index(positions.at(p[axis:][: positions.rank])))[: x.rank])


def _advanced(x: Value, given: Sequence[Value | None]) -> tuple[tuple[Poly, ...], Source]:
    """The shape of `x[given]`, and its elements, by NumPy's rules."""
    lists = {axis: value for axis, value in enumerate(given) if value is not None}
    rank = max(value.rank for value in lists.values())
    sides = [[value.shape[-back] for value in lists.values() if value.rank >= back] for back in range(rank, 0, -1)]
    shared = [next((extent for extent in side if extent != 1), Poly(1)) for side in sides]
    first = min(lists) if max(lists) - min(lists) < len(lists) else 0
    rest = [extent for axis, extent in enumerate(x.shape) if axis not in lists]

    def source(point: Point) -> Point:
        others = iter([*point[:first], *point[first + rank :]])
        found = {axis: as_index(value.broadcast(shared).at(point[first:][:rank])) for axis, value in lists.items()}
        return [wrapped(found[axis], x.shape[axis]) if axis in lists else next(others) for axis in range(x.rank)]

    return (*rest[:first], *shared, *rest[first:]), source


@rule("index.Tensor _unsafe_index.Tensor")
def index(site: Site, x: Value, given: Sequence[Value | None]) -> Value:
    return _gathered(site, x, _advanced(x, given)[1])


def _as_data(site: Site, subscript: Poly, indices: Sequence[Index]) -> Poly:
    """Writes may collide only where data says so, and are a race otherwise. So one such as `i / 2` is stored."""
    term = terms.of_index(subscript)
    own = [index for index in indices if str(index) in term.text]
    is_nested = any(str(index) in str(atom) for atom in subscript.atoms() for index in own if atom is not index)
    if (len(own) < 2 and not is_nested) or any(str(index) in str(read) for read in term.reads for index in own):
        return subscript
    places = site.body.tensor(extents(own), DType.I64, (*site.body.label, "places"))
    site.body.define(places, term, own)
    return as_index(terms.read(places, [index.poly for index in own]))


def _scattered(site: Site, x: Value, target: Source, *updates: tuple[str, Value]) -> Value:
    own = x.whole() if site.may_overwrite else None
    tensor = own or site.body.copy(replace(x, label=site.body.label), x.dtype if len(updates) > 1 else None)
    for operator, values in updates:
        indices = [Index(extent) for extent in values.shape]
        written = str(Read(tensor, tuple(target([index.poly for index in indices]))))
        collide = [index for index in indices if operator == "=" and str(index) not in written]  # The last one wins.
        ranged = [index for index in indices if index.extent != 1 and index not in collide]
        point = [index.poly if index in ranged else index.extent - 1 for index in indices]
        subscripts = tuple(_as_data(site, i, ranged) if operator == "=" else i for i in target(point))
        guards = [compare(index.extent, ">", 0) for index in collide]
        site.body.assign(Read(tensor, subscripts), operator, values.at(point), ranged, *guards)
    return of_tensor(tensor, x.dtype, may_narrow=x.may_narrow)


@rule("index_put _unsafe_index_put")
def index_put(site: Site, x: Value, given: Sequence[Value | None], values: Value, accumulates: bool) -> Value:
    shape, target = _advanced(x, given)
    values = values.reshaped(values.shape[max(values.rank - len(shape), 0) :]).broadcast(shape)
    return _scattered(site, x, target, ("+=" if accumulates else "=", converted(values, x.dtype)))


def _spread(x: Value, positions: Value, values: Any) -> Value:
    """What goes to each position."""
    if isinstance(values, Value):
        return values.view(positions.shape, lambda p: (*p, Poly())[: values.rank])
    return Value(positions.shape, x.dtype, lambda _: operand(values, x.dtype))


@rule("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(site: Site, x: Value, axis: int, positions: Value, values: Any, reduction: str = "") -> Value:
    if product(positions.shape) == 0:
        return x
    update = _COMBINERS.get(reduction, "="), _spread(x, positions, values)
    return _scattered(site, x, _along(x, axis, positions), update)


@rule("scatter_add.default")
def scatter_add(site: Site, *given: Any) -> Value:
    return scatter(site, *given, "sum")  # type: ignore[call-arg]


@rule("scatter_reduce.two")
def scatter_reduce(
    site: Site, x: Value, axis: int, positions: Value, values: Value, kind: str, has_self: bool
) -> Value:
    def combined(site: Site, start: Value, values: Any) -> Value:
        spread = _spread(start, positions, values)
        first = spread if kind in ("amax", "amin") else _spread(start, positions, int(kind == "prod"))
        updates = [*[("=", first)] * (not has_self), (_COMBINERS[kind], spread)]
        return _scattered(site, start, _along(x, axis, positions), *updates)

    if product(positions.shape) == 0:
        return x
    total = combined(site, x, values)
    if kind != "mean":
        return total
    count = combined(replace(site, may_overwrite=False), site.mapped(lambda: operand(1, DType.I32), dtype=DType.I32), 1)
    return site.mapped(lambda a, n: binary(a, "/", operand(n, x.dtype)), total, count)


@rule("slice_scatter")
def slice_scatter(site: Site, x: Value, values: Value, axis: int, start: Any, _: Any, step: Any) -> Value:
    axis, step, values = x.axis(axis), as_poly(step), converted(values, x.dtype)
    first = start_of(start, x.shape[axis])
    if site.may_overwrite:
        return _scattered(site, x, lambda p: changed(p, axis, first + p[axis] * step), ("=", values))

    def at(p: Point) -> Term:
        offset = p[axis] - first
        tests = [(offset, ">=", 0), (offset, "<", values.shape[axis] * step), (remainder(offset, step), "==", 0)]
        inside = terms.all_of([compare(*test) for test in tests])
        return choose(inside, values.at(changed(p, axis, divide(offset, step))), x.at(p))

    return Value(x.shape, x.dtype, at, site.body.label, x.may_narrow or values.may_narrow)


@rule("select_scatter")
def select_scatter(site: Site, x: Value, values: Value, axis: int, position: Any) -> Value:
    axis = x.axis(axis)
    part = values.reshaped(changed(x.shape, axis, Poly(1)))
    return slice_scatter(site, x, part, axis, wrapped(position, x.shape[axis]), None, 1)


@rule("nonzero")
def nonzero(site: Site, x: Value) -> Value:
    body, flags = site.body, converted(x, DType.BOOL).reshaped([product(x.shape)])
    count = terms.as_index(body.reduce(flags, [0], "+", DType.I64).at(()))
    site.sizes.bind(site.example().shape[0], count)
    places = body.tensor([count], DType.I64)
    body.add(f"let {places}: i64[{spell(count)}]", places)
    body.add(f"list_true({body.whole(flags)}, {places})", places)

    def at(point: Point) -> Term:
        term = terms.literal(0, DType.I64)
        for axis, digit in enumerate(digits(as_index(terms.read(places, point[:1])), x.shape)):
            term = choose(compare(point[1], "==", axis), terms.of_index(digit), term) if axis else terms.of_index(digit)
        return term

    return Value((count, Poly(x.rank)), DType.I64, at, body.label)


@rule("_local_scalar_dense item")
def item(site: Site, x: Value) -> Any:
    term = site.body.stored(x).at([Poly()] * x.rank)
    if x.dtype.is_float or x.dtype is DType.BOOL:
        return term
    whole = as_index(terms.cast(term, DType.I64))
    site.sizes.bind(site.example(), whole)
    return whole


@rule("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(site: Site, table: Value, ids: Value, starts: Value, *options: Any) -> list[Value | None]:
    """Its other results are for PyTorch's own backward pass."""
    (_, mode, _, weights, _, skipped), body = options, site.body
    table, ids, starts = map(body.plain, (table, ids, starts))
    bag, column = map(Index, site.shape)
    start, following = (starts.at([bag.poly + step]) for step in (0, 1))
    end = choose(
        compare(bag.poly + 1, "<", starts.shape[0]), operand(following, DType.I64), operand(ids.shape[0], DType.I64)
    )
    member = Index(as_index(end) - as_index(start))
    place = [as_index(start) + member.poly]
    counts = binary(operand(ids.at(place), DType.I64), "!=", operand(skipped, DType.I64))
    term = operand(table.at([as_index(ids.at(place)), column.poly]), table.dtype)
    term = binary(term, "*", weights.at(place)) if weights else term

    def reduced(axes: list[Index], operator: str, term: Term) -> Value:
        tensor = body.tensor(extents(axes), terms.widened(table.dtype))
        target = Read(tensor, tuple(axis.poly for axis in axes))
        body.assign(target, operator, terms.cast(term, tensor.dtype), [*axes, member])
        return of_tensor(tensor, table.dtype, may_narrow=True)

    zero, is_maximum = operand(0, table.dtype), mode == 2
    outside = operand(float("-inf"), table.dtype) if is_maximum else zero
    total = reduced([bag, column], "max=!" if is_maximum else "+=!", choose(counts, term, outside))
    count = reduced([bag], "+=!", counts).reshaped([site.shape[0], Poly(1)])

    def finish(a: Term, n: Term) -> Term:
        return choose(binary(n, ">", zero), a if is_maximum else binary(a, "/", n), zero) if mode else a

    return [site.mapped(finish, total, count), None, None, None]
