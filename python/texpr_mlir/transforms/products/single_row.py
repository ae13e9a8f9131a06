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
from dataclasses import dataclass, replace

from mlir import ir

from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import BarrierOp, Kind, Level, ParOp, Scope, Subscript
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.products.block import bound
from texpr_mlir.transforms.products.chains import Chain
from texpr_mlir.transforms.products.ranges import Ranges, Span, share_of
from texpr_mlir.transforms.terms.algebra import Form, Term, below
from texpr_mlir.transforms.terms.reading import Store
from texpr_mlir.transforms.terms.running import maxima_of
from texpr_mlir.transforms.terms.writing import Part
from texpr_mlir.transforms.threads.groups import raising, reduce_over_group
from texpr_mlir.transforms.threads.parts import Parts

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


def choose_lanes(chain: Chain) -> Lanes | None:
    """None unless there is one row and one pass, and a warp can hold a key."""
    is_simple = len(chain.weights) == chain.passes == 1 and all(factors.multiplies for factors in chain.factors)
    if not indices.is_literal(chain.region.extents[chain.row], 1) or not is_simple:
        return None
    if any(len(score.detail.dimensions) > 1 or score not in chain.products for score in chain.scores):
        return None
    rights = [(max(right.dimensions - {*chain.batch, chain.key}), right) for right in _rights(chain)]
    lengths, count = dict[int, int](), 1
    for dimension, right in rights:
        if not isinstance(extent := chain.region.extents[dimension], int) or not 0 < extent <= _THREADS:
            return None
        length = lengths.get(dimension) or math.gcd(extent, VECTOR_BYTES // right.dtype.size_bytes)
        while extent > length * WARP_THREADS and extent % (2 * length) == 0:
            length *= 2
        lengths[dimension], count = length, max(count, 2 ** (extent // length - 1).bit_length())
    held = sum(lengths[dimension] * max(1, right.dtype.size_bytes // 4) for dimension, right in rights)
    if count > WARP_THREADS or 2 * held > _HELD_ELEMENTS:
        return None
    return Lanes(count, lengths, min(_MAX_CHUNKS, _HELD_ELEMENTS // held))


def _rights(chain: Chain) -> list[Term]:
    """The factors that have a row for each key."""
    return [x for x in chain.operands if chain.key in x.dimensions]


def build_single_rows(chain: Chain, lanes: Lanes, parts: Parts | None = None) -> None:
    region = chain.region
    counts = [*(region.extents[dimension] for dimension in chain.batch), parts.count if parts else 1]
    grid = build.par(counts, [*["batch"] * len(chain.batch), "part"], Scope.GRID, _THREADS)
    with ir.InsertionPoint(grid.body):
        threads = build.par([_THREADS], ["thread"], Scope.THREAD)
    with ir.InsertionPoint(threads.body):
        point = dict(zip(chain.batch, grid.indices, strict=False)) | {chain.row: 0}
        region = replace(region, stores=parts.stores(grid.indices[-1])) if parts else region
        own = replace(chain, region=region.with_roots(bound(region.terms, region.roots, point)))
        _Thread(own, point, lanes, threads).run(parts.count if parts else None, grid.indices[-1])


class _Thread:
    def __init__(self, chain: Chain, point: Mapping[int, Index], lanes: Lanes, threads: ParOp):
        self._threads, self._thread = threads, threads.indices[0]
        self._chain, self._lanes, self._teams = chain, lanes, _THREADS // lanes.count
        [self._maximum] = maxima_of(chain.region.terms, chain.totals)
        self._terms, self._top = chain.region.terms, self._maximum.top
        self._others = [total for total in chain.totals if total is not self._top]
        self._team, self._lane = indices.div(self._thread, lanes.count), indices.rem(self._thread, lanes.count)
        cuts = {d: Subscript(indices.mul(self._lane, n), n) for d, n in lanes.lengths.items()}
        cuts |= {dimension: Subscript(index) for dimension, index in (*point.items(), (chain.key, 0))}
        self._row = Part(self._terms, cuts, {})

    def _takers(self, dimension: int) -> Index:
        """How many lanes have a part of a depth or of the width."""
        return indices.div(self._chain.region.extents[dimension], self._lanes.lengths[dimension])

    def _is_short(self, dimension: int) -> bool:
        return dimension in self._lanes.lengths and self._takers(dimension) != self._lanes.count

    def _if_lane_has(self, term: Term) -> AbstractContextManager[None]:
        return when(*((Kind.LT, self._lane, self._takers(d)) for d in sorted(term.dimensions) if self._is_short(d)))

    def run(self, shares: Index | None, number: Index) -> None:
        chain, terms, row, extent = self._chain, self._terms, self._row, self._chain.region.extents[self._chain.key]
        for left in dict.fromkeys(
            x for factors in chain.factors for x in factors.both if chain.key not in x.dimensions
        ):
            buffer = row.let_for(left)
            with self._if_lane_has(left):
                row.hold(left, buffer)
        for total in chain.totals:
            row.hold(total, value=terms.identity(total.detail.combiner, total.type))
        ranges = Ranges(terms, chain.key, [])
        limits = ranges.limits(chain.totals)
        keys = Span(0, extent).meet(ranges.span(limits, lambda poly, _: row.index(poly), for_all=False))
        steps = keys.steps(extent, self._teams * self._lanes.chunks)
        loop = build.seq(*(steps if shares is None else share_of(*steps, shares, number)), name="step")
        with ir.InsertionPoint(loop.body):
            self._step(loop.index, keys)
        with raising(row, [self._maximum]):
            reduce_over_group(self._top, row.held[self._top], _THREADS, 1)
        tables = {}
        for total in self._others:
            with before(self._threads):
                extents = [_WARPS, *(chain.region.extents[dimension] for dimension in total.dimensions)]
                tables[total] = build.let(extents, total.type, f"{terms.names.get(total, 'total')}_warps", Level.SHARED)
            self._publish(total, tables[total])
        BarrierOp(scope_id=Scope.BLOCK)
        self._finish(tables)

    def _step(self, step: Index, keys: Span) -> None:
        chain, terms, maximum, row = self._chain, self._terms, self._maximum, self._row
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
                    key = build.elemwise(Kind.SELECT, counts, key, chain.region.extents[chain.key])
                with when(*tests) if if_counts else nullcontext():
                    yield Part(terms, {**row.cuts, chain.key: Subscript(key)}, held, loop.index)

        rights = below(_rights(chain), lambda term: term.kind is not Form.READ)
        reads = [term for term in rights if term.kind is Form.READ and chain.key in term.dimensions]
        slots = {term: row.let_for(term, self._lanes.chunks) for term in (*reads, *chain.scores, maximum.score)}
        ragged = [chain.key, *filter(self._is_short, self._lanes.lengths)]
        inside = {d: terms.apply(Kind.LT, terms.index(d), terms.value(chain.region.extents[d])) for d in ragged}
        with each_key(if_counts=False) as part:  # With no branches between them, so that all are in flight together.
            for read, guarded in zip(reads, chain.region.reader.guarded(reads, inside), strict=True):
                part.hold(read, slots[read], guarded)
            for score in chain.scores:
                part.hold(score, slots[score], terms.constant(0, score.type))
        for score in chain.scores:
            with each_key() as part, self._if_lane_has(score.operands[0]):
                part.accumulate(score, slots[score], score.operands[0])
            reduce_over_group(score, slots[score], self._lanes.count, 1)
        with raising(row, [maximum]), each_key() as part:
            part.hold(maximum.score, slots[maximum.score])
            part.accumulate(self._top, held[self._top], maximum.score)
        held[maximum.base] = row.held[maximum.base]
        with each_key() as part:
            part.hold(maximum.weight)
            for total in self._others:
                with self._if_lane_has(total):
                    part.accumulate(total, held[total], total.operands[0])

    def _publish(self, total: Term, table: ir.Value) -> None:
        """Add up the teams of a warp, and leave that in the warp's row of the table."""
        in_warp, dimensions = WARP_THREADS // self._lanes.count, tuple(total.dimensions)
        reduce_over_group(total, self._row.held[total], in_warp, self._lanes.count)
        writers = self._takers(dimensions[0]) if dimensions else 1
        with when((Kind.LT, indices.rem(self._thread, WARP_THREADS), writers)):
            warp = indices.div(self._thread, WARP_THREADS)
            own = build.window(table, [warp, *(Subscript(0, self._chain.region.extents[d]) for d in dimensions)])
            self._row.store(Store(own, dimensions, total, total.origin))

    def _finish(self, tables: dict[Term, ir.Value]) -> None:
        """A thread takes one element of the width."""
        terms, width = self._terms, max(self._chain.widths, default=None)
        cuts = {**self._row.cuts, **({} if width is None else {width: Subscript(self._thread)})}
        part = Part(terms, cuts, {self._top: self._row.held[self._top]})
        with when((Kind.LT, self._thread, 1 if width is None else self._chain.region.extents[width])):
            for total, table in tables.items():
                buffer = part.hold(total, value=terms.identity(total.detail.combiner, total.type))
                with ir.InsertionPoint((loop := build.seq(0, _WARPS, name="warp", unroll=True)).body):
                    element = [loop.index, *(self._thread for _ in total.dimensions)]
                    build.bind(buffer, [], build.read(table, element), total.detail.combiner)
            for store in self._chain.region.stores:
                with when(*([] if width is None or width in store.dimensions else [(Kind.EQ, self._thread, 0)])):
                    part.store(store)
