"""Make one dimension of several, so that tiles run across their edges, or two of one, so that tiles keep to groups.

    t(b, s, n) += x(b, s, k) * w(n, k)      =>    t(m, n) += xs(m, k) * w(n, k)
    y(b, s, n) = t(b, s, n) + p(s, n)             ys(m, n) = t(m, n) + p(m % S, n)

`xs` and `ys` are aliases, which are built at the insertion point. A read that can have none becomes a gather,
unless its subscript is `b * S + s`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, poly_of
from texpr_mlir.analysis.placement import whole_axes
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of, windows_over
from texpr_mlir.dialect.ops import Edge, Kind, Subscript
from texpr_mlir.dialect.signature import strides_of
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.bodies import Place
from texpr_mlir.transforms.products.factors import place_of, takes_whole, unpacks
from texpr_mlir.transforms.products.regions import Region
from texpr_mlir.transforms.terms.algebra import Form, Source, Term, Terms, below, reads_in, totals_in
from texpr_mlir.transforms.terms.reading import Store

Run = tuple[int, ...]  # Dimensions, the slowest first.


def _can_alias(buffer: ir.Value) -> bool:
    return len(windows_over(buffer)) < 2 and not strides_of(root_of(buffer))


def is_run_of(place: Place, run: Run) -> bool:
    """Whether the dimensions index neighbouring axes of the tensor, in this order, and each takes all of its axis."""
    buffer, map_ = place
    if len(run) < 2 or not set(run) & set(map_):
        return True
    if not set(run) <= set(map_) or not _can_alias(buffer):
        return False
    whole = whole_axes(buffer)
    axes = [whole[map_.index(dimension)] for dimension in run]
    return axes[0] is not None and axes == list(range(axes[0], axes[0] + len(run)))


def longest_run(anchor: int, among: Sequence[int], places: Sequence[Place]) -> Run:
    run: Run = (anchor,)
    while True:
        longer = [r for d in among[::-1] if d not in run for r in ((d, *run), (*run, d))]
        if (found := next((r for r in longer if all(is_run_of(place, r) for place in places)), None)) is None:
            return run
        run = found


def written_places(region: Region) -> list[Place]:
    return [(store.target, store.dimensions) for store in region.stores]


def merged(region: Region, run: Run) -> Region:
    """The new dimension has the greatest of the old numbers. What the region stores must lie in such runs."""
    if len(run) < 2:
        return region
    terms, digits = region.terms, dict[Term, Term]()
    rest = terms.index(max(run))
    for dimension in run[:0:-1]:
        extent = terms.value(region.extents[dimension])
        digits[terms.index(dimension)], rest = terms.apply(Kind.REM, rest, extent), terms.apply(Kind.DIV, rest, extent)
    length = indices.product(region.extents[dimension] for dimension in run)
    flat = reduce(lambda total, d: total * poly_of(region.extents[d]) + Poly.atom(Dimension(d)), run, Poly())
    spelt = {term: terms.index(max(run)) for term in below(region.roots) if term.is_index and terms.poly(term) == flat}
    for read in reads_in(region.roots):
        if count := _elements_in_a_byte(region, read, run):
            source = build.alias(read.root, [*extents_of(read.root)[: -len(run)], indices.div(length, count)])
            place = [*read.indices[: -len(run)], terms.apply(Kind.DIV, terms.index(max(run)), terms.constant(count))]
            spelt[read] = terms.read(Source(source, read.detail.edges[: len(place)]), place)
    return _Regrouping(region, run, {max(run): length}, digits | {terms.index(run[0]): rest} | spelt).region()


def _elements_in_a_byte(region: Region, read: Term, run: Run) -> int | None:
    """For a read such as `w(n, g, l / 2)`, which takes all of its last axes along the run."""
    if not unpacks(read) or len(read.indices) < len(run) or read.root != read.detail.buffer or strides_of(read.root):
        return None
    *own, last = read.indices[-len(run) :]
    *ends, end = map(poly_of, extents_of(read.root)[-len(run) :])
    is_plain = set(read.detail.edges) == {Edge.INSIDE} and read.condition.number == 1 and last.kind is Kind.DIV
    if not is_plain or any(index.dimensions.intersection(run) for index in read.indices[: -len(run)]):
        return None
    count = int(last.operands[1].detail)
    spans = list(zip([*own, last.operands[0]], [*ends, end * count], strict=True))
    return count if spans == [(region.terms.index(d), poly_of(region.extents[d])) for d in run] else None


def divisor_of(terms: Terms, roots: Iterable[Term], dimension: int) -> int | None:
    """The literal by which some terms divide an index wherever they use it."""
    users = [term for term in below(roots) if terms.index(dimension) in term.operands]
    divisors = {term.operands[1].number if term.kind is Kind.DIV else None for term in users}
    return divisor if len(divisors) == 1 and isinstance(divisor := divisors.pop(), int) and divisor > 1 else None


def can_split(region: Region, dimension: int) -> bool:
    def can_alias(store: Store) -> bool:
        axis = store.dimensions.index(dimension)
        return _can_alias(store.target) and takes_whole(store.target, axis, region.extents[dimension])

    return all(can_alias(store) for store in region.stores if dimension in store.dimensions)


def split(region: Region, dimension: int, length: int) -> tuple[Region, int]:
    """Into groups, which get a new number, and places in a group, which keep the old one.

    Where the last group may be short, its spare places read 0 if the dimension took all of their axis.
    """
    terms, group, extent = region.terms, max(region.extents) + 1, region.extents[dimension]
    index, size = terms.index(dimension), terms.constant(length)
    whole = terms.apply(Kind.ADD, terms.apply(Kind.MUL, terms.index(group), size), index)
    given = {index: whole, terms.apply(Kind.DIV, index, size): terms.index(group)}
    given[terms.apply(Kind.REM, index, size)] = index
    is_even = region.facts.is_multiple(extent, length)
    extents = {group: (indices.div if is_even else indices.cdiv)(extent, length), dimension: length}
    return _Regrouping(region, (dimension,), extents, given, is_even).region(), group


def with_unit_row(region: Region) -> Region:
    """A vector by weights of less than a byte is a product with one row, so that the tensor cores can take it."""
    row, totals = max(region.extents) + 1, totals_in(region.roots)
    depths = totals[0].detail.dimensions if totals else frozenset()
    vectors = [read for read in reads_in(totals[:1]) if read.dimensions == depths and place_of(read)]
    buffers = [*(read.detail.buffer for read in vectors), *(store.target for store in region.stores)]
    if len(depths) != 1 or not vectors or not unpacks(totals[0]) or not all(map(_can_alias, buffers)):
        return region
    if len(totals[0].dimensions) > 1 or any(set(s.dimensions) != totals[0].dimensions for s in region.stores):
        return region

    def raised(buffer: ir.Value) -> ir.Value:
        whole = build.alias(root_of(buffer), [1, *extents_of(root_of(buffer))])
        views = windows_over(buffer)
        return build.window(whole, [Subscript(0, 1), *views[0].subscripts], views[0].pad) if views else whole

    given = {read: region.element(raised(read.detail.buffer), [row, *depths]) for read in vectors}
    region = replace(region, extents={**region.extents, row: 1}).substituted(given)
    return replace(
        region, stores=[replace(s, target=raised(s.target), dimensions=(row, *s.dimensions)) for s in region.stores]
    )


class _Regrouping:
    """Puts the dimensions of `extents` in place of a run of `old` ones, for whose indices it has `given` terms."""

    def __init__(
        self, region: Region, old: Run, extents: dict[int, Index], given: dict[Term, Term], is_even: bool = True
    ):
        self._region, self._old, self._extents, self._given, self._is_even = region, old, extents, given, is_even
        self._aliases: dict[tuple[ir.Value, int], ir.Value] = {}

    def region(self) -> Region:
        region = self._region.rewritten(self._change)
        extents = {d: n for d, n in region.extents.items() if d not in self._old} | self._extents
        return replace(region, extents=extents, stores=list(map(self._store, region.stores)))

    def _store(self, store: Store) -> Store:
        if self._old[0] not in store.dimensions:
            return store
        axis, old = store.dimensions.index(self._old[0]), store.dimensions
        dimensions = (*old[:axis], *self._extents, *old[axis + len(self._old) :])
        return replace(store, target=self._alias(store.target, axis), dimensions=dimensions)

    def _change(self, term: Term, operands: list[Term]) -> Term | None:
        terms = self._region.terms
        if term.kind is Form.TOTAL and self._old[0] in (over := term.detail.dimensions):
            return terms.total(term.detail.combiner, operands[0], over.difference(self._old).union(self._extents))
        if term.kind is not Form.READ or term in self._given or term.dimensions.isdisjoint(self._old):
            return self._given.get(term)
        *subscripts, pad, condition = operands
        buffer, edges = term.detail.buffer, list(term.detail.edges)
        if not self._is_even:
            edges = [Edge.PAD if edge is Edge.INSIDE else edge for edge in edges]
        elif (axis := self._axis_of_run(term)) is not None:
            own = slice(axis, axis + len(self._old))
            buffer, subscripts[own] = self._alias(buffer, axis), map(terms.index, self._extents)
            edges[own] = [Edge.INSIDE] * len(self._extents)
        return terms.read(Source(buffer, tuple(edges)), subscripts, pad, condition)

    def _axis_of_run(self, read: Term) -> int | None:
        region, buffer, run = self._region, read.detail.buffer, tuple(map(self._region.terms.index, self._old))
        axis = read.indices.index(run[0]) if run[0] in read.indices else None
        if axis is None or read.indices[axis : axis + len(run)] != run or not _can_alias(buffer):
            return None
        map_ = tuple(index.detail if index in run else -1 for index in read.indices)
        are_whole = all(takes_whole(buffer, axis + n, region.extents[d]) for n, d in enumerate(self._old))
        return axis if are_whole and is_run_of((buffer, map_), self._old) else None

    def _alias(self, buffer: ir.Value, axis: int) -> ir.Value:
        if (buffer, axis) not in self._aliases:
            root, views = root_of(buffer), windows_over(buffer)
            limits, first = extents_of(root), whole_axes(buffer)[axis] or 0
            cuts = list(views[0].subscripts) if views else []
            own = slice(first, first + len(self._old))
            limits[own], cuts[own] = self._extents.values(), [Subscript(0, n) for n in self._extents.values()]
            whole = build.alias(root, limits)
            self._aliases[buffer, axis] = build.window(whole, cuts, views[0].pad) if views else whole
        return self._aliases[buffer, axis]
