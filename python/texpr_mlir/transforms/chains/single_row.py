"""Build the kernel of a chain that has one row for each index of its batch, as when one token is decoded.

A tile would be nearly empty. Instead a few lanes share each key, 16 bytes each, and such teams take the keys in turn:

    seq first:last |step| {
        load some keys and their values;  x = f(the sum over the lanes of left * right)
        raise the team's own maximum, correct its totals and sums, and add the new terms
    }
    bring all teams to the greatest maximum, and add them up
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import BarrierOp, Kind, Level, ParOp, Scope, Subscript
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.transforms.chains.anatomy import Chain
from texpr_mlir.transforms.chains.masks import Keys, Mask
from texpr_mlir.transforms.chains.rows import Batch, Rows
from texpr_mlir.transforms.chains.slices import Slices, steps_of
from texpr_mlir.transforms.chains.weights import Weights
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.terms.algebra import Form, Term, below
from texpr_mlir.transforms.terms.reading import Store
from texpr_mlir.transforms.terms.running import base_of
from texpr_mlir.transforms.terms.writing import Part
from texpr_mlir.transforms.threads.groups import reduce_over_group

_THREADS = 512
_WARPS = _THREADS // WARP_THREADS
_HELD_ELEMENTS = 64  # Of keys and values, in one thread.
_MAX_CHUNKS = 4


@dataclass(frozen=True)
class Lanes:
    """How a team shares a key."""

    count: int
    lengths: Mapping[int, int]  # What each lane takes of each depth, and of the width.
    chunks: int  # The keys that a team has in flight.


def choose_lanes(chain: Chain, rows: Rows) -> Lanes | None:
    """None unless there is one row, and a warp can hold a key."""
    if not indices.is_literal(rows.extent, 1) or chain.top is None:
        return None
    rights = [(min(score.detail.dimensions), factors.right) for score, factors in chain.scores.items()]
    rights += [(chain.width or 0, factors.right) for factors in chain.sums.values()]
    lengths, count = dict[int, int](), 1
    for dimension, right in rights:
        if not isinstance(extent := chain.extents[dimension], int) or not 0 < extent <= _THREADS:
            return None
        length = lengths.get(dimension) or math.gcd(extent, VECTOR_BYTES // right.dtype.size_bytes)
        while extent > length * WARP_THREADS and extent % (2 * length) == 0:
            length *= 2
        lengths[dimension], count = length, max(count, 2 ** (extent // length - 1).bit_length())
    held = sum(lengths[dimension] * max(1, right.dtype.size_bytes // 4) for dimension, right in rights)
    if count > WARP_THREADS or 2 * held > _HELD_ELEMENTS:
        return None
    return Lanes(count, lengths, min(_MAX_CHUNKS, _HELD_ELEMENTS // held))


def build_single_rows(chain: Chain, rows: Rows, lanes: Lanes, slices: Slices | None = None) -> None:
    counts = [*rows.batches, slices.count if slices else 1]
    grid = build.par(counts, [*("batch" + "_" * n for n in range(len(rows.batches))), "slice"], Scope.GRID, _THREADS)
    with ir.InsertionPoint(grid.body):
        threads = build.par([_THREADS], ["thread"], Scope.THREAD)
    with ir.InsertionPoint(threads.body):
        _Thread(rows.at(grid.indices[:-1]), lanes, threads).run(slices, grid.indices[-1])


class _Thread:
    def __init__(self, batch: Batch, lanes: Lanes, threads: ParOp):
        self._threads, self._thread = threads, threads.indices[0]
        self._batch, self._lanes, self._teams = batch, lanes, _THREADS // lanes.count
        self._chain = chain = batch.chain
        assert chain.top is not None
        self._terms, self._top = chain.terms, chain.top
        self._others = [total for total in (*chain.totals, *chain.sums) if total is not chain.top]
        self._mask = Mask(self._terms, chain.top.operands[0], batch.row, chain.key)
        self._weights = Weights(chain, self._mask, is_fast=False)
        self._team, self._lane = indices.div(self._thread, lanes.count), indices.rem(self._thread, lanes.count)
        cuts = {d: Subscript(indices.mul(self._lane, n), n) for d, n in lanes.lengths.items()}
        self._row = Part(self._terms, {**cuts, batch.row: Subscript(0), chain.key: Subscript(0)}, {})

    def _takers(self, dimension: int) -> Index:
        """How many lanes have a part of a depth or of the width."""
        return indices.div(self._chain.extents[dimension], self._lanes.lengths[dimension])

    def _is_short(self, dimension: int) -> bool:
        return dimension in self._lanes.lengths and self._takers(dimension) != self._lanes.count

    def _if_lane_has(self, term: Term) -> AbstractContextManager[None]:
        return when(*((Kind.LT, self._lane, self._takers(d)) for d in sorted(term.dimensions) if self._is_short(d)))

    def run(self, slices: Slices | None, slice_number: Index) -> None:
        chain, terms, row = self._chain, self._terms, self._row
        for left in dict.fromkeys(factors.left for factors in chain.scores.values()):
            buffer = row.let_for(left)
            with self._if_lane_has(left):
                row.hold(left, buffer)
        for total in (*chain.totals, *chain.sums):
            row.hold(total, value=terms.identity(total.detail.combiner, total.type))
        keys = Keys(0, chain.extents[chain.key])
        if chain.skips_masked_keys:
            keys = keys.meet(self._mask.keys(lambda term, _: row.scalar(term), (0, 0), for_all=False))
        first, end = steps_of(keys, chain.extents[chain.key], self._teams * self._lanes.chunks, slices, slice_number)
        with ir.InsertionPoint((loop := build.seq(first, end, name="step")).body):
            self._step(loop.index, keys)
        with self._raising_top():
            reduce_over_group(self._top, row.held[self._top], _THREADS, 1)
        tables = {}
        for total in self._others:
            with before(self._threads):
                extents = [_WARPS, *(chain.extents[dimension] for dimension in self._width_of(total))]
                tables[total] = build.let(extents, total.type, f"{terms.names.get(total, 'total')}_warps", Level.SHARED)
            self._publish(total, tables[total])
        BarrierOp(scope_id=Scope.BLOCK)
        if slices is None:
            self._finish(tables, chain.stores)
        else:
            self._finish(tables, list(map(self._batch.store, slices.stores_of(slice_number))))

    def _step(self, step: Index, keys: Keys) -> None:
        chain, terms, weights, row = self._chain, self._terms, self._weights, self._row
        held = dict(row.held)

        @contextmanager
        def each_key(*, if_counts: bool = True) -> Iterator[Part]:
            """A key that does not count is skipped or, without `if_counts`, stands just beyond the end."""
            loop = build.seq(0, self._lanes.chunks, name="chunk", unroll=True)
            with ir.InsertionPoint(loop.body):
                turn = indices.add(indices.mul(step, self._lanes.chunks), loop.index)
                key = indices.add(indices.mul(turn, self._teams), self._team)
                tests = [(Kind.LT, key, keys.high or 0)]
                tests += [] if indices.is_literal(keys.low, 0) else [(Kind.GE, key, keys.low or 0)]
                if not if_counts:
                    counts = indices.all_of(build.elemwise(*test) for test in tests)
                    key = build.elemwise(Kind.SELECT, counts, key, chain.extents[chain.key])
                with when(*tests) if if_counts else nullcontext():
                    yield Part(terms, {**row.cuts, chain.key: Subscript(key)}, held, loop.index)

        rights = below((factors.right for factors in chain.factors), lambda term: term.kind is not Form.READ)
        reads = [term for term in rights if term.kind is Form.READ and chain.key in term.dimensions]
        slots = {term: row.let_for(term, self._lanes.chunks) for term in (*reads, *chain.scores, weights.score)}
        ragged = [chain.key, *filter(self._is_short, self._lanes.lengths)]
        inside = {d: terms.apply(Kind.LT, terms.index(d), terms.value(chain.extents[d])) for d in ragged}
        with each_key(if_counts=False) as part:  # With no branches between them, so that all are in flight together.
            for read, guarded in zip(reads, chain.reader.guarded(reads, inside), strict=True):
                part.hold(read, slots[read], guarded)
            for score in chain.scores:
                part.hold(score, slots[score], terms.constant(0, score.type))
        for score in chain.scores:
            with each_key() as part, self._if_lane_has(score.operands[0]):
                part.accumulate(score, slots[score], score.operands[0])
            reduce_over_group(score, slots[score], self._lanes.count, 1)
        with self._raising_top(), each_key() as part:
            part.hold(weights.score, slots[weights.score], self._top.operands[0])
            part.accumulate(self._top, held[self._top], weights.score)
        held[weights.base] = row.held[weights.base]
        with each_key() as part:
            part.hold(weights.weight, value=weights.of(weights.score, weights.base))
            for total in self._others:
                with self._if_lane_has(total):
                    part.accumulate(total, held[total], weights.in_step(total.operands[0]))

    @contextmanager
    def _raising_top(self) -> Iterator[None]:
        """Afterwards, correct what runs with the maximum."""
        terms, weights, row = self._terms, self._weights, self._row
        row.hold(weights.scale, value=self._top)
        yield
        row.hold(weights.base, value=base_of(terms, self._top, is_guarded=self._chain.is_guarded))
        row.hold(weights.scale, row.held[weights.scale], weights.of(weights.scale, weights.base))
        for total in self._chain.running:
            row.hold(total, row.held[total], terms.apply(Kind.MUL, total, weights.scale))

    def _publish(self, total: Term, table: ir.Value) -> None:
        """Add up the teams of a warp, and leave that in the warp's row of the table."""
        in_warp, dimensions = WARP_THREADS // self._lanes.count, self._width_of(total)
        reduce_over_group(total, self._row.held[total], in_warp, self._lanes.count)
        writers = self._takers(dimensions[0]) if dimensions else 1
        with when((Kind.LT, indices.rem(self._thread, WARP_THREADS), writers)):
            warp = indices.div(self._thread, WARP_THREADS)
            own = build.window(table, [warp, *(Subscript(0, self._chain.extents[d]) for d in dimensions)])
            self._row.store(Store(own, dimensions, total, total.location))

    def _width_of(self, total: Term) -> tuple[int, ...]:
        return tuple(dimension for dimension in total.dimensions if dimension == self._chain.width)

    def _finish(self, tables: dict[Term, ir.Value], stores: list[Store]) -> None:
        """A thread takes one element of the width."""
        terms, width = self._terms, self._chain.width
        cuts = {**self._row.cuts, **({} if width is None else {width: Subscript(self._thread)})}
        part = Part(terms, cuts, {self._top: self._row.held[self._top]})
        with when((Kind.LT, self._thread, 1 if width is None else self._chain.extents[width])):
            for total, table in tables.items():
                buffer = part.hold(total, value=terms.identity(total.detail.combiner, total.type))
                with ir.InsertionPoint((loop := build.seq(0, _WARPS, name="warp", unroll=True)).body):
                    element = [loop.index, *(self._thread for _ in self._width_of(total))]
                    build.bind(buffer, [], build.read(table, element), total.detail.combiner)
            for store in stores:
                with when(*([] if width is None or width in store.dimensions else [(Kind.EQ, self._thread, 0)])):
                    part.store(store)
