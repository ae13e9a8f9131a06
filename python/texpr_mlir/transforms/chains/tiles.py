"""Build the kernel of a chain: a block takes a tile of rows through the keys, a tile at a time.

    top = -inf;  total = 0;  sum = 0
    seq first:last |step| {
        x = f(left * right)                      only in tiles at an edge: x = -inf where a mask or the end says so
        new = max(top, the maximum of x);  scale = exp(top - new);  weight = exp(x - new)
        total = total * scale + the sum of the weights;  sum = sum * scale + weights * values
    }

Later passes load the tiles ahead, and overlap one step's exponentials with another's products.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from mlir import ir

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import set_layout
from texpr_mlir.dialect.ops import Edge, Kind, LetOp, Level, Scope, Subscript, source_of
from texpr_mlir.dialect.types import Index
from texpr_mlir.layout.fragments import warp_accumulator
from texpr_mlir.transforms.chains.anatomy import Chain, Factors
from texpr_mlir.transforms.chains.masks import Keys, Mask
from texpr_mlir.transforms.chains.rows import Batch, Rows
from texpr_mlir.transforms.chains.shapes import Shape
from texpr_mlir.transforms.chains.slices import Slices, steps_of
from texpr_mlir.transforms.chains.weights import Weights
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.terms.algebra import Form, Term, below
from texpr_mlir.transforms.terms.precision import approximated
from texpr_mlir.transforms.terms.reading import Store
from texpr_mlir.transforms.terms.running import base_of, bounded
from texpr_mlir.transforms.terms.writing import Part
from texpr_mlir.transforms.tiles.plans import Unit

_COLUMNS = 8  # The fewest of an accumulator of which every thread has some.


def build_chain(chain: Chain, rows: Rows, shape: Shape, slices: Slices | None = None) -> None:
    counts = {"batch" + "_" * n: extent for n, extent in enumerate(rows.batches)}
    if chain.width is not None and not shape.loops_over_width:
        counts["part"] = indices.cdiv(chain.extents[chain.width], shape.width)
    counts |= {"rows": indices.cdiv(rows.extent, shape.rows), "slice": slices.count if slices else 1}
    kept = {name: count for name, count in counts.items() if name == "rows" or not indices.is_literal(count, 1)}
    grid = build.par(list(kept.values()), list(kept), Scope.GRID, shape.threads)
    place: dict[str, Index] = dict.fromkeys(counts, 0) | dict(zip(kept, grid.indices, strict=True))
    with ir.InsertionPoint(grid.body):
        batch = rows.at(list(place.values())[: len(rows.batches)])
        _Block(batch, shape, slices, Facts(grid)).run(place, counts["rows"])


class _Block:
    def __init__(self, batch: Batch, shape: Shape, slices: Slices | None, facts: Facts):
        self._batch, self._shape, self._slices, self._facts = batch, shape, slices, facts
        self._chain = chain = batch.chain
        self._terms, self._row, self._key = chain.terms, batch.row, chain.key
        self._mask = None if chain.top is None else Mask(self._terms, chain.top.operands[0], self._row, self._key)
        self._weights = Weights(chain, self._mask, is_fast=shape.unit is not None)
        self._cuts: dict[int, Subscript] = {}
        self._held: dict[Term, ir.Value] = {}
        self._columns: dict[Term, Term] = {}
        self._lefts: dict[Term, tuple[ir.Value, tuple[int, ...]]] = {}

    @property
    def _part(self) -> Part:
        return Part(self._terms, self._cuts, self._held)

    def _cut(self, dimension: int, number: Index, length: int) -> None:
        edge = Edge.INSIDE if self._facts.is_multiple(self._chain.extents[dimension], length) else Edge.PAD
        self._cuts[dimension] = Subscript(indices.mul(number, length), length, edge)

    def _inside(self, dimension: int) -> Term:
        terms, extent = self._terms, self._chain.extents[dimension]
        is_whole = self._cuts[dimension].edge is Edge.INSIDE
        return terms.truth() if is_whole else terms.apply(Kind.LT, terms.index(dimension), terms.value(extent))

    def _guarded(self, term: Term) -> Term:
        """With its reads made harmless where the tile overhangs."""
        conditions = {d: self._inside(d) for d, cut in self._cuts.items() if cut.edge is Edge.PAD}
        ready = {
            t: self._terms.variable(t, "held") for t in below([term], lambda t: t not in self._held) if t in self._held
        }
        [guarded] = self._chain.reader.guarded([self._terms.substituted(term, ready)], conditions)
        return self._terms.substituted(guarded, {variable: held for held, variable in ready.items()})

    def _hold(self, term: Term, value: Term | None = None, *, is_new: bool = False) -> None:
        """In a register tile, which is a new one unless the term has one already."""
        buffer = self._new_tile(term) if is_new or term not in self._held else self._held[term]
        if value is None:
            self._held.pop(term, None)
        self._part.hold(term, buffer, self._guarded(value or term))

    def _new_tile(self, term: Term) -> ir.Value:
        let = source_of(self._part.let_for(term), LetOp)
        if self._shape.unit is not None:
            let.level = Level.REG
        if self._shape.unit is Unit.MMA and len(term.dimensions) == 2:  # Each warp has whole rows.
            layout = warp_accumulator(let.result.type.shape, self._shape.threads // WARP_THREADS)
            assert layout is not None
            set_layout(let, layout)
        return let.result

    def _staged(self, term: Term, axes: tuple[int, int], reduced: int) -> tuple[ir.Value, tuple[int, ...]]:
        """A shared tile of an operand, in the order in which it is stored, with zeros beyond the reduced dimension."""
        terms, value = self._terms, self._guarded(term)
        order = [d for d in terms.plain_axes(term) or () if d is not None] if term.kind is Form.READ else []
        is_plain = sorted(order) == sorted(axes) and value.kind is Form.READ and repr(term.pad.number) == "0.0"
        if not (is_plain and terms.index(reduced) in term.indices):
            value = terms.apply(Kind.SELECT, self._inside(reduced), value, terms.constant(0, term.type))
        kept = tuple(order) if is_plain else axes
        name = terms.names.get(term) or (buffer_name(term.root) if term.kind is Form.READ else "operand")
        with term.location:
            tile = build.let([self._cuts[d].extent or 1 for d in kept], term.type, f"{name}_tile", Level.SHARED)
            self._part.assign((tile, kept), value)
        return tile, kept

    def _multiply(
        self, total: Term, left: tuple[ir.Value, tuple[int, ...]], right: tuple[ir.Value, tuple[int, ...]]
    ) -> None:
        terms, factors = self._terms, self._chain.scores.get(total) or self._chain.sums[total]
        given = {terms.variable(factors.left, "left"): left, terms.variable(factors.right, "right"): right}
        with total.location:
            product = terms.apply(Kind.MUL, *(terms.apply(Kind.CAST, x, result=total.type) for x in given))
            replace(self._part, given=given).accumulate(total, self._held[total], product)

    def run(self, place: dict[str, Index], row_tiles: Index) -> None:
        chain, shape = self._chain, self._shape
        number = place["rows"]
        if self._mask is not None and any(self._row in test.dimensions for test in self._mask.conditions):
            # Later rows mostly see more keys, so they go first.
            number = indices.maximum(indices.sub(indices.sub(row_tiles, 1), number), 0)
        self._cut(self._row, number, shape.rows)
        if chain.width is not None:
            self._cut(chain.width, place.get("part", 0), shape.width)
        for score, factors in chain.scores.items():
            depth = min(score.detail.dimensions)
            if self._facts.interval(chain.extents[depth]).high <= shape.depths[depth]:
                self._cut(depth, 0, shape.depths[depth])
                self._lefts[score] = self._staged(factors.left, (self._row, depth), depth)
        for total in [*chain.totals, *(() if shape.loops_over_width else chain.sums)]:
            self._hold(total, self._terms.identity(total.detail.combiner, total.type))
        if shape.loops_over_width:
            self._cut(self._key, 0, shape.keys)
            self._over_width(self._weigh(Keys()))
            return
        self._start_columns()
        with self._each_step(place["slice"]) as certain:
            weights = self._weigh(certain)
            for total in chain.sums:
                self._add_values(total, weights[total])
        for total, columns in self._columns.items():
            self._few_columns.accumulate(total, self._held[total], columns)
        if self._slices is None:
            self._store(chain.stores, self._weights.totals(), place.get("part", 0))
        else:
            own = self._slices.stores_of(place["slice"])
            self._store([self._batch.store(store) for store in own], self._weights.totals(), place.get("part", 0))

    @property
    def _few_columns(self) -> Part:
        return replace(self._part, cuts={**self._cuts, self._key: Subscript(0, _COLUMNS)})

    def _start_columns(self) -> None:
        """The sum of the weights is kept for a few columns, each thread's own, so that lanes meet only at the end."""
        self._cuts[self._key] = Subscript(0, _COLUMNS)
        for total, running in self._chain.running.items():
            if self._shape.unit is not None and total in self._chain.totals and not running.others:
                name = f"{self._terms.names.get(total, 'total')}_columns"
                self._columns[total] = self._terms.variable(self._weights.weight, name)
                self._hold(self._columns[total], self._terms.constant(0, total.type))

    def _add_columns(self, columns: Term) -> None:
        terms, weight, few = self._terms, self._weights.weight, self._few_columns
        few.hold(columns, self._held[columns], terms.apply(Kind.MUL, columns, self._weights.scale))
        with ir.InsertionPoint((loop := build.seq(0, self._shape.keys // _COLUMNS, name="column", unroll=True)).body):
            cuts = [Subscript(0, self._shape.rows), Subscript(indices.mul(loop.index, _COLUMNS), _COLUMNS)]
            window = {weight: build.window(self._held[weight], cuts)}
            replace(few, held=window).assign((self._held[columns], (self._row, self._key)), weight, Kind.ADD)

    @contextmanager
    def _each_step(self, slice_number: Index) -> Iterator[Keys]:
        """Gives the keys at which no mask need be tested."""
        chain, shape, first_row = self._chain, self._shape, self._cuts[self._row].start
        last_row = indices.minimum(indices.add(first_row, shape.rows - 1), indices.sub(chain.extents[self._row], 1))
        possible = certain = Keys(0, chain.extents[self._key])

        def value_at(term: Term, row: Index) -> Index:
            return Part(self._terms, {self._row: Subscript(row), self._key: Subscript(0)}, {}).scalar(term)

        if self._mask is not None:
            certain = certain.meet(self._mask.keys(value_at, (first_row, last_row), for_all=True))
            if chain.skips_masked_keys:
                possible = possible.meet(self._mask.keys(value_at, (first_row, last_row), for_all=False))
        first, end = steps_of(possible, chain.extents[self._key], shape.keys, self._slices, slice_number)
        with ir.InsertionPoint((loop := build.seq(first, end, name="step")).body):
            self._cut(self._key, loop.index, shape.keys)
            yield certain

    def _score(self, score: Term, factors: Factors) -> None:
        depth = min(score.detail.dimensions)
        length = self._shape.depths[depth]
        if score in self._lefts:
            self._cut(depth, 0, length)
            right = self._staged(factors.right, (self._key, depth), depth)
            self._hold(score, self._terms.constant(0, score.type), is_new=True)
            self._multiply(score, self._lefts[score], right)
            return
        self._hold(score, self._terms.constant(0, score.type), is_new=True)
        with ir.InsertionPoint((loop := build.seq(0, indices.cdiv(self._chain.extents[depth], length), name="k")).body):
            self._cut(depth, loop.index, length)
            operands = ((factors.left, self._row), (factors.right, self._key))
            self._multiply(score, *(self._staged(term, (own, depth), depth) for term, own in operands))

    def _weigh(self, certain: Keys) -> dict[Term, Term]:
        """Take a tile of keys into the totals. Gives what holds the left operand of each sum."""
        chain, terms, weights = self._chain, self._terms, self._weights
        for score, factors in chain.scores.items():
            self._score(score, factors)
        if chain.top is not None:
            self._raise_top(chain.top, certain)
        for columns in self._columns.values():
            self._add_columns(columns)
        for total in (total for total in chain.totals if total not in self._columns):
            if total in chain.running:
                self._hold(total, terms.apply(Kind.MUL, total, weights.scale))
            if total is not chain.top:
                self._part.accumulate(total, self._held[total], self._guarded(self._counted(total, total.operands[0])))
        lefts = {}
        for total, factors in chain.sums.items():
            if total in chain.running:
                self._hold(total, terms.apply(Kind.MUL, total, weights.scale))
            lefts[total] = terms.variable(next(iter(chain.scores)), "weights", factors.left.type)
            self._hold(lefts[total], self._counted(total, factors.left))
        return lefts

    def _counted(self, total: Term, term: Term) -> Term:
        """A term of a reduction over the keys, with the identity beyond the last one."""
        running, value = self._chain.running.get(total), self._weights.in_step(term)
        if running is not None and not running.others:  # Its weight is 0 there.
            return value
        return self._terms.apply(
            Kind.SELECT, self._inside(self._key), value, self._terms.identity(total.detail.combiner, term.type)
        )

    def _raise_top(self, top: Term, certain: Keys) -> None:
        terms, weights, cut = self._terms, self._weights, self._cuts[self._key]
        if weights.quick is None or weights.is_tame.number is not None:
            self._hold(weights.score, weights.quick or weights.unmasked)
        else:
            self._held[weights.score] = self._new_tile(weights.score)
            branch = build.branch(weights.is_tame.detail, has_else=True)
            for block, value in ((branch.then_block, weights.quick), (branch.else_block, weights.unmasked)):
                with build.inside(block):
                    self._hold(weights.score, value)
        counts = terms.all_of([*(self._mask.conditions if self._mask else ()), self._inside(self._key)])
        if counts.number is None:
            start, end = cut.start, indices.add(cut.start, cut.extent or 0)
            tests = [build.elemwise(Kind.GT, end, certain.high or 0)]
            tests += [] if indices.is_literal(certain.low, 0) else [build.elemwise(Kind.LT, start, certain.low or 0)]
            with build.inside(
                build.branch(tests[0] if len(tests) == 1 else build.elemwise(Kind.OR, *tests)).then_block
            ):
                self._hold(
                    weights.score, terms.apply(Kind.SELECT, counts, weights.score, terms.constant(-math.inf, top.type))
                )
        is_guarded = self._chain.is_guarded
        self._hold(weights.scale, bounded(terms, top) if is_guarded else top)  # A thread may lack the infinite terms.
        self._part.accumulate(top, self._held[top], weights.score)
        self._hold(weights.base, base_of(terms, top, is_guarded=is_guarded))
        self._hold(weights.scale, weights.of(weights.scale, weights.base))
        for term, value in weights.steps_to_weight():
            self._hold(term, value)

    def _add_values(self, total: Term, weights: Term) -> None:
        width = self._chain.width or 0
        right = self._staged(self._chain.sums[total].right, (self._key, width), self._key)
        self._multiply(total, (self._held[weights], (self._row, self._key)), right)

    def _over_width(self, weights: dict[Term, Term]) -> None:
        chain, width = self._chain, self._chain.width or 0
        self._store([store for store in chain.stores if width not in store.dimensions], {}, 0)
        with ir.InsertionPoint(
            (loop := build.seq(0, indices.cdiv(chain.extents[width], self._shape.width), name="part")).body
        ):
            self._cut(width, loop.index, self._shape.width)
            for total in chain.sums:
                self._hold(total, self._terms.constant(0, total.type))
                self._add_values(total, weights[total])
            self._store([store for store in chain.stores if width in store.dimensions], {}, 0)

    def _store(self, stores: Sequence[Store], finals: dict[Term, Term], part: Index) -> None:
        """`finals` has what each held total stands for. Only the first part of the width stores what has none."""
        terms, width = self._terms, self._chain.width
        stands = {
            total: terms.variable(total, terms.names.get(total, "total"))
            for total in (*self._chain.totals, *self._chain.sums)
        }
        self._held |= {variable: self._held[total] for total, variable in stands.items() if total in self._held}
        values = {total: terms.substituted(finals.get(total, total), stands) for total in stands}
        roots = approximated(terms, [terms.substituted(store.term, values) for store in stores])

        def is_per_row(term: Term) -> bool:
            return term.dimensions == {self._row} and term.has_data and not term.is_index and term not in self._held

        wide = [root for root in roots if width in root.dimensions]
        for term in filter(is_per_row, below(wide, lambda term: not is_per_row(term))):
            self._hold(term)
        for store, root in zip(stores, roots, strict=True):
            with when(*([] if width in store.dimensions else [(Kind.EQ, part, 0)])):
                self._part.store(store, self._guarded(root))
