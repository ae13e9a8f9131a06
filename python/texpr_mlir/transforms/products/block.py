"""What one block of a tile kernel has in hand: its part of each dimension, and the tiles that hold terms there."""

import math
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, leaves, poly_of, same
from texpr_mlir.analysis.liveness import is_always_written
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices, spelling
from texpr_mlir.dialect.buffers import extents_of, tensors_behind, windows_over
from texpr_mlir.dialect.ops import Edge, Kind, LetOp, Level, ParOp, Subscript, source_of
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.bodies import Place
from texpr_mlir.transforms.edits.rewriting import digits_of
from texpr_mlir.transforms.products.factors import (
    Factors,
    Product,
    contiguous,
    ends_in_zeros,
    name_of_factor,
    narrow_sources,
    place_of,
    side_of,
)
from texpr_mlir.transforms.products.narrowing import zero_unless
from texpr_mlir.transforms.products.ranges import Ranges, Span
from texpr_mlir.transforms.products.regions import Region, safely
from texpr_mlir.transforms.products.widening import widened
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below, conjuncts
from texpr_mlir.transforms.terms.precision import fast_exp
from texpr_mlir.transforms.terms.reading import can_fault, place_in_root
from texpr_mlir.transforms.terms.running import base_of
from texpr_mlir.transforms.terms.writing import Part
from texpr_mlir.transforms.tiles.units import Unit, takes_either_order

if TYPE_CHECKING:
    from texpr_mlir.transforms.products.tiler import Schedule


def bound(terms: Terms, roots: Sequence[Term], point: Mapping[int, Index], held: Container[Term] = ()) -> list[Term]:
    """At single indices of some dimensions. What is then one element, such as a length, is read here and now."""
    given = {terms.index(dimension): terms.value(index) for dimension, index in point.items()}

    def change(term: Term, operands: list[Term]) -> Term | None:
        made = given.get(term) or terms.like(term, operands)
        if made.kind is not Form.READ or made.dimensions or any(operand.has_data for operand in operands):
            return made
        is_safe = place_of(term) is not None and term.root == term.detail.buffer
        return (
            made
            if can_fault(made)
            else terms.value(Part(terms, {}, {}).scalar(made if is_safe else safely(terms, made)))
        )

    return terms.rewritten(roots, change, lambda term: term not in held)


def _in_root(terms: Terms, term: Term) -> Hashable:
    """The same for reads that differ only in how many columns of a tensor they may take."""
    views = windows_over(term.detail.buffer) if term.kind is Form.READ else []
    if term.kind is not Form.READ or Edge.PAD in (
        term.detail.edges[-1],
        *(s.edge for v in views for s in v.subscripts),
    ):
        return term
    root, place = place_in_root(term.detail.buffer, term.indices, terms)
    return root, *place, *map(poly_of, extents_of(term.detail.buffer)[:-1]), term.detail.edges, term.pad, term.condition


class Block:
    def __init__(self, region: Region, schedule: "Schedule", grid: ParOp):
        self._grid = grid
        self.region, self.schedule, self.terms, self.facts = region, schedule, region.terms, region.facts
        self.cuts: dict[int, Subscript] = {}
        self.held: dict[Term, ir.Value] = {}
        self.inexact: set[Term] = set()  # Those that may take a faster form.
        self._operands: dict[Hashable, Place] = {}

    @property
    def part(self) -> Part:
        return Part(self.terms, self.cuts, self.held, order=tuple(self.schedule.lengths))

    # Dimensions.

    def tiles_along(self, dimension: int) -> Index:
        return indices.cdiv(self.region.extents[dimension], self.schedule.lengths.get(dimension, 1))

    def cut(self, dimension: int, number: Index, *, may_overhang: bool = False) -> None:
        length = self.schedule.lengths[dimension]
        is_even = self.facts.is_multiple(self.region.extents[dimension], length) and not may_overhang
        if is_even and isinstance(extent := self.region.extents[dimension], int):
            spelling.assume_multiple(self._grid, extent, length)
        self.cuts[dimension] = Subscript(indices.mul(number, length), length, Edge.INSIDE if is_even else Edge.PAD)

    def bind(self, roots: Sequence[Term], point: Mapping[int, Index]) -> list[Term]:
        self.cuts |= {dimension: Subscript(index) for dimension, index in point.items()}
        return bound(self.terms, roots, point, self.held)

    @contextmanager
    def scope(self, forgets: Iterable[Term] = ()) -> Iterator[None]:
        saved = dict(self.cuts), dict(self.held), dict(self._operands)
        for term in forgets:
            del self.held[term]
        yield
        self.cuts, self.held, self._operands = saved

    @contextmanager
    def loops(
        self,
        bounds: Mapping[int, tuple[Index, Index]],
        *,
        start: Index | None = None,
        inside: bool = False,
        singly: bool = False,
    ) -> Iterator[dict[int, Index]]:
        """Over tiles of the last dimension, from `start`, or `singly` over its indices. Gives the single indices.

        Threads load ahead only within one loop, so unless the copy engine may do it, the loops are merged.
        """
        names, last = [self.schedule.names.get(dimension, "r") for dimension in bounds], list(bounds)[-1]
        with self.scope(), ExitStack() as stack:
            if len(bounds) > 1 and self.schedule.unit is not Unit.WGMMA:
                counts = [
                    indices.maximum(indices.sub(end, first), 0) if not indices.is_literal(first, 0) else end
                    for first, end in bounds.values()
                ]
                stack.enter_context(
                    ir.InsertionPoint((loop := build.seq(0, indices.product(counts), name=names[-1])).body)
                )
                made = [
                    indices.add(first, digit)
                    for (first, _), digit in zip(bounds.values(), digits_of(loop.index, counts), strict=True)
                ]
            else:
                made = []
                for (first, end), name in zip(bounds.values(), names, strict=True):
                    stack.enter_context(ir.InsertionPoint((loop := build.seq(first, end, name=name)).body))
                    made.append(loop.index)
            point = dict(zip(bounds, made, strict=True))
            if not singly:
                self.cut(last, point.pop(last), may_overhang=start is not None)
                cut = self.cuts[last]
                self.cuts[last] = Subscript(
                    indices.add(start or 0, cut.start), cut.extent, Edge.INSIDE if inside else cut.edge
                )
            self.cuts |= {dimension: Subscript(index) for dimension, index in point.items()}
            yield point

    def rank(self, term: Term) -> int:
        """Of a tile that holds it."""
        return sum(
            dimension not in self.cuts or self.cuts[dimension].extent is not None for dimension in term.dimensions
        )

    def inside(self, dimension: int) -> Term:
        terms, extent = self.terms, self.region.extents[dimension]
        is_whole = self.cuts[dimension].edge is Edge.INSIDE
        return terms.truth() if is_whole else terms.apply(Kind.LT, terms.index(dimension), terms.value(extent))

    # Masks.

    def ranges(self, key: int) -> Ranges:
        return Ranges(self.terms, key, [d for d, cut in self.cuts.items() if cut.extent is not None and d != key])

    def span(self, key: int, conditions: Sequence[Term], *, for_all: bool) -> Span:
        def value_at(poly: Poly, last: set[int]) -> Index:
            rows = [leaf.number for leaf in leaves(poly) if isinstance(leaf, Dimension)]
            return Part(
                self.terms, {d: Subscript(self._last(d) if d in last else self.cuts[d].start) for d in rows}, {}
            ).index(poly)

        return Span(0, self.region.extents[key]).meet(self.ranges(key).span(conditions, value_at, for_all=for_all))

    def _last(self, dimension: int) -> Index:
        cut = self.cuts[dimension]
        return indices.minimum(
            indices.add(cut.start, indices.sub(cut.extent or 1, 1)), indices.sub(self.region.extents[dimension], 1)
        )

    @contextmanager
    def at_edges(self, key: int, conditions: Sequence[Term]) -> Iterator[None]:
        """Build for the tiles in which some condition may fail, or that overhang."""
        certain, cut = self.span(key, conditions, for_all=True), self.cuts[key]
        test = build.elemwise(Kind.GT, indices.add(cut.start, cut.extent or 1), certain.high or 0)
        if not indices.is_literal(certain.low, 0):
            test = build.elemwise(Kind.OR, test, build.elemwise(Kind.LT, cut.start, certain.low or 0))
        with build.inside(build.branch(test).then_block):
            yield

    def mask_at_edges(
        self, term: Term, key: int, conditions: Sequence[Term], outside: Term, also: Term | None = None
    ) -> None:
        """Give a held term that value where a condition fails."""
        if (counts := self.terms.all_of([*conditions, also or self.terms.truth()])).number is None:
            with self.at_edges(key, conditions):
                self.hold(term, self.terms.apply(Kind.SELECT, counts, term, outside))

    def probe(
        self, found: Term, factor: Term, mask: Term, bounds: Mapping[int, tuple[Index, Index]], length: int
    ) -> None:
        """Make the scalar `found` NaN if a factor is not finite in some step in which a mask may fail."""
        terms, key = self.terms, list(bounds)[-1]
        own = self.schedule.lengths.get(key, 1)
        length, (conditions, rest) = math.gcd(own, length), self.ranges(key).parts(mask)
        spelling.assume_multiple(self._grid, own, length)
        with self.scope():
            self.cuts |= {d: Subscript(0, length if d == key and own > 1 else None) for d in bounds}
            self.hold(zeros := terms.variable(factor, "probe", found.type), terms.constant(0, found.type))
            with (
                self.loops(bounds, singly=own == 1),
                self.at_edges(key, conditions) if rest.number and own > 1 else nullcontext(),
                ir.InsertionPoint((loop := build.seq(0, indices.div(own, length), name="strip")).body),
                self.scope(),
            ):
                if own > 1:
                    cut = self.cuts[key]
                    self.cuts[key] = Subscript(
                        indices.add(cut.start, indices.mul(loop.index, length)), length, cut.edge
                    )
                value = terms.apply(Kind.CAST, factor, result=found.type)
                self.hold(zeros, terms.apply(Kind.FMA, value, terms.constant(0, found.type), zeros))
            self.part.assign((self.held[found], ()), zeros, Kind.ADD, sorted(factor.dimensions))

    # Terms.

    def needed(self, roots: Iterable[Term]) -> list[Term]:
        """What must be computed for some terms, each after its operands."""
        return [term for term in below(roots, lambda term: term not in self.held) if term not in self.held]

    def outermost(self, roots: Iterable[Term], suits: Callable[[Term], bool]) -> list[Term]:
        found = below(roots, lambda term: term not in self.held and not suits(term))
        return [term for term in found if term not in self.held and suits(term)]

    def is_from_tiles(self, term: Term) -> bool:
        return any(each.kind in (Form.TOTAL, Form.VARIABLE) for each in below([term]))

    def sealed(self, roots: Sequence[Term]) -> list[Term]:
        """With variables in place of what is held, so that no rewrite changes that."""
        given = {}
        for term in below(roots, lambda term: term not in self.held):
            if term in self.held and term.kind is not Form.VARIABLE:
                given[term] = self.terms.variable(term, self.region.name_of(term))
                self.held[given[term]] = self.held[term]
        return self.terms.rewritten(roots, lambda term, _: given.get(term), lambda term: term.kind is not Form.VARIABLE)

    def local(self, root: Term) -> Term:
        """With its subscripts as simple as the tile lets them be, and its reads harmless where the tile overhangs."""
        terms = self.terms

        def change(term: Term, operands: list[Term]) -> Term | None:
            if term.kind is Form.BASE:  # Of a maximum that is known by now.
                return base_of(terms, operands[0], is_guarded=term.detail)
            if term.kind is Kind.EXP and term in self.inexact:
                return fast_exp(terms, operands[0])
            if term.kind is Form.READ:
                return self._read(terms.like(term, operands))
            if term.kind in (Kind.DIV, Kind.REM) and operands[0].kind is Form.INDEX and (size := operands[1].number):
                cut = self.cuts[operands[0].detail]
                if size > 0 and size % (cut.extent or 1) == 0:
                    spelling.assume_multiple(self._grid, int(size), cut.extent or 1)
                    last = indices.sub(self.region.extents[operands[0].detail], 1)  # A spare tile starts beyond it.
                    group = indices.div(
                        indices.minimum(cut.start, last) if cut.edge is Edge.PAD else cut.start, int(size)
                    )
                    first = terms.value(group if term.kind is Kind.DIV else indices.mul(group, int(size)))
                    return first if term.kind is Kind.DIV else terms.apply(Kind.SUB, operands[0], first)
            return None

        return terms.rewritten([root], change, lambda term: term not in self.held)[0]

    def _read(self, read: Term) -> Term:
        terms = self.terms

        def overhangs(term: Term) -> list[int]:
            return [d for d in sorted(term.dimensions) if self.cuts[d].edge is Edge.PAD]

        edges = list(zip(read.indices, read.detail.edges, strict=True))
        is_gather = any(index.kind is not Form.INDEX for index in read.indices)
        if (
            any(edge is Edge.CHECK and overhangs(index) for index, edge in edges)
            or (is_gather and overhangs(read) and not is_always_written(tensors_behind(read.root)[0]))
            or self._needs_condition(read, overhangs)
        ):
            read = zero_unless(terms, terms.all_of(map(self.inside, overhangs(read))), read)
        else:
            read = self.region.reader.padded(read, [bool(overhangs(index)) for index in read.indices])
        if self.rank(read) == 0 and not any(term in self.held for term in below([read])):
            return terms.value(self.part.scalar(read))
        return read

    def _needs_condition(self, read: Term, overhangs: Callable[[Term], list[int]]) -> bool:
        """Whether an index that gets no pad may be kept in bounds by a condition that means nothing in the overhang."""
        tests = set(conjuncts(read.condition)) - set(map(self.inside, read.condition.dimensions))
        tested = {term for term in below(filter(overhangs, tests)) if term.number is None}

        def may_stray(index: Term, edge: Edge, extent: Index) -> bool:
            is_whole = index.kind is Form.INDEX and same(extent, self.region.extents[index.detail])
            if edge is Edge.PAD or is_whole or overhangs(index):
                return False
            return edge is Edge.CHECK or not tested.isdisjoint(below([index]))

        return bool(tested) and any(map(may_stray, read.indices, read.detail.edges, extents_of(read.detail.buffer)))

    def hold(self, term: Term, value: Term | None = None) -> None:
        """In a tile, which is a new one unless the term has one already and is given a `value`."""
        buffer = self.held[term] if term in self.held else self.new_tile(term)
        self.part.hold(term, buffer, self.local(value or term))

    def new_tile(self, term: Term) -> ir.Value:
        let = source_of(self.part.let_for(term), LetOp)
        if self.schedule.unit is not Unit.SCALAR or not let.result.type.rank:
            let.level = Level.REG
        return let.result

    def accumulate(self, total: Term, value: Term) -> None:
        self.part.accumulate(total, self.held[total], self.local(value))

    # Products.

    def operand(self, factor: Term, product: Product, *, is_zero: bool = False) -> Place:
        """A tile of a factor, with zeros beyond the end of the depth. It is shared, unless other tiles give it."""
        terms, depth = self.terms, product.depth
        axes = [d for d in self.schedule.lengths if d in factor.dimensions and self.cuts[d].extent is not None]
        is_zero = is_zero or not product.factors.multiplies or ends_in_zeros(self.region, factor, depth)
        value = factor if is_zero else zero_unless(terms, self.inside(depth), factor)
        if self.is_from_tiles(factor):
            if factor not in self._operands:
                variable = terms.variable(factor, terms.names.get(factor, "weights"))
                self.hold(variable, value)
                self._operands[factor] = self.held[variable], tuple(axes)
            return self._operands[factor]
        if (kept := self._operands.get((factor, depth))) is not None:
            cuts = [self.cuts[d] if d == depth else Subscript(0, self.cuts[d].extent) for d in kept[1]]
            return build.window(kept[0], [replace(cut, edge=Edge.INSIDE) for cut in cuts]), kept[1]
        if self.schedule.widens and (sources := narrow_sources(terms, factor, axes[0], depth)):
            return widened(self, factor, sources, axes[0], depth), tuple(axes)
        last = contiguous(terms, factor) if takes_either_order(product.unit(self.region.op), factor.dtype) else depth
        last = last if last in axes else depth
        axes.sort(key=lambda dimension: dimension == last)
        numbered = {terms.index(dimension): terms.index(-1 - axis) for axis, dimension in enumerate(axes)}
        shape, spelt = [self.cuts[d].extent or 1 for d in axes], terms.substituted(value, numbered)
        is_full = self.cuts[last].edge is Edge.INSIDE and last == contiguous(terms, factor)
        key = (
            _in_root(terms, spelt) if is_full else (spelt, shape[-1]),
            *(poly_of(self.cuts[d].start) for d in axes),
            *shape[:-1],
        )
        if key not in self._operands or self._operands[key][0].type.shape[-1] < shape[-1]:
            with factor.origin:
                tile = build.let(shape, factor.type, f"{name_of_factor(terms, factor)}_tile", Level.SHARED)
                self.part.assign((tile, tuple(axes)), self.local(value))
            self._operands[key] = tile, ()
        if (tile := self._operands[key][0]).type.shape != shape:  # As when the values are a part of each key.
            tile = build.window(tile, [Subscript(0, length) for length in shape])
        return tile, tuple(axes)

    def keep(self, factor: Term, product: Product) -> None:
        """Before a loop that would load a factor again in each step, if the schedule has room for all its depth."""
        depth, length = product.depth, self.schedule.lengths[product.depth]
        if depth in self.schedule.kept and (factor, depth) not in self._operands:
            extent = self.region.extents[depth]
            spelling.assume_multiple(self._grid, extent, length)
            with self.scope():
                self.cuts[depth] = Subscript(0, extent)
                place = self.operand(factor, product)
            self._operands[factor, depth] = place

    # Totals of a factor. Each thread keeps its own terms until the loop has ended.

    def _steps_along(self, depth: int) -> Part:
        steps = dict.fromkeys(self.region.extents, Subscript(0)) | {depth: Subscript(0, self.schedule.lengths[depth])}
        return replace(self.part, cuts=steps | self.cuts)

    def start_side(self, total: Term, depth: int) -> Term:
        part, gathered = self._steps_along(depth), self.terms.variable(total.operands[0], "terms")
        source_of(tile := part.let_for(gathered), LetOp).level = Level.REG
        part.hold(gathered, tile, self.terms.identity(total.detail.combiner, total.type))
        return gathered

    def add_to_side(self, total: Term, gathered: Term, term: Term, product: Product) -> None:
        terms, combiner, factor = self.terms, total.detail.combiner, side_of(product, total, term)
        assert factor is not None
        value = terms.substituted(term, {factor: (own := terms.variable(factor, "factor"))})
        value = terms.apply(Kind.SELECT, self.inside(product.depth), value, terms.identity(combiner, total.type))
        part = replace(self.part, given={own: self.operand(factor, product)})
        part.hold(gathered, self.held[gathered], terms.apply(combiner, gathered, value))

    def finish_side(self, total: Term, gathered: Term, depth: int) -> None:
        """In shared memory, as other threads have these rows of the sums."""
        part = self._steps_along(depth)
        source_of(tile := part.let_for(total), LetOp).level = Level.SHARED
        part.hold(total, tile, self.terms.identity(total.detail.combiner, total.type))
        part.accumulate(total, tile, gathered)

    def multiply(self, total: Term, term: Term, product: Product, masked: Sequence[Term]) -> None:
        terms = self.terms
        given = {terms.variable(factor, "factor"): self.operand(factor, product) for factor in masked}
        with total.origin:
            if product.factors.multiplies:
                value = Factors(list(given)).summed(terms, total.type)
            else:
                value = terms.substituted(term, dict(zip(product.factors.both, given, strict=True)))
                identity = terms.identity(total.detail.combiner, total.type)
                value = terms.apply(Kind.SELECT, self.inside(product.depth), value, identity)
            replace(self.part, given=given).accumulate(total, self.held[total], self.local(value))
