"""Build a kernel in which a group of threads shares each row of some reductions.

A row is cut into chunks: vectors, or single elements. The members of a group take them in turn, a few at a time, and
combine their sums at the end of each pass. Where memory runs across the rows, a thread takes neighbouring rows together
instead, and the members of a group lie apart.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from mlir import ir

from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.attributes import set_choice
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.instructions import build_instruction
from texpr_mlir.dialect.ops import BarrierOp, Kind, Scope, Subscript
from texpr_mlir.dialect.scopes import is_batch_invariant
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.guards import when
from texpr_mlir.transforms.edits.rewriting import at_end_of, digits_of
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in, totals_in
from texpr_mlir.transforms.terms.reading import Flow, Store
from texpr_mlir.transforms.terms.running import Maximum, as_running, maxima_of
from texpr_mlir.transforms.terms.writing import Part, to_hold
from texpr_mlir.transforms.threads.chunks import Chunk, Chunks, shifted_chunks
from texpr_mlir.transforms.threads.parts import Parts
from texpr_mlir.transforms.threads.passes import is_loaded_first, is_per_row, passes_of, roots_of, terms_to_hold

_SECTOR_BYTES = 32
_LEAST_COLUMN_MEMBERS = 8  # With 256 threads, that leaves a warp for the columns.
_EVEN_BLOCKS = 384  # With fewer, some multiprocessors have much more to load than others, or nothing.
_LEAST_THREADS = 64
_EARLY_READS = 4
CHUNKS_AHEAD = 2


@dataclass(frozen=True)
class Sharing:
    along: int  # The dimension along which memory runs.
    vector: int  # The elements of a chunk, along that.
    chunks: int  # Of one thread, at a time.
    threads: int
    blocks: int = 1  # Of a cluster.
    most_members: int | None = None  # If given, a group holds its whole row in registers.
    is_shifted: bool = False  # For rows in registers, which need not start at an aligned address.
    early: tuple[Term, ...] = ()  # Reads of the last pass that are loaded some chunks ahead of their use.
    resident: int | None = None  # Blocks that must fit a multiprocessor together.


def build_rows(flow: Flow, sharing: Sharing, parts: Parts | None, kernel: ir.OpView) -> None:
    if sharing.most_members is None and parts is None:
        flow = _with_running_sums(flow, kernel)
    Rows(flow, sharing, parts, is_invariant=is_batch_invariant(kernel)).build()


def _with_running_sums(flow: Flow, kernel: ir.OpView) -> Flow:
    terms, inner, tops = flow.terms, frozenset(flow.inner), list[Term]()

    def corrected(term: Term, operands: list[Term]) -> Term | None:
        if term.kind is Form.TOTAL and term.detail.combiner is Kind.MAX:
            tops.append(terms.like(term, operands))
        if term.kind is not Form.TOTAL or not totals_in(operands):
            return None
        found = as_running(terms, operands[0], inner, tops) if term.detail.combiner is Kind.ADD else "it is no sum"
        if isinstance(found, str):
            name = terms.names.get(term, "a reduction")
            journal.note(kernel, f"in rows too long for registers, `{name}` takes a pass of its own, because {found}")
            return None
        count = terms.value(indices.product(flow.extents[d] for d in flow.inner))
        total = terms.total(Kind.ADD, replace(found, is_guarded=True).summed(terms), inner)
        return found.finished(terms, total, terms.apply(Kind.GT, count, terms.constant(0)))

    return flow.with_roots(terms.rewritten(flow.roots, corrected))


def _missing(flow: Flow, to_keep: Sequence[Term], roots: Sequence[Term], chunks: Chunks) -> list[Term]:
    needed = set(below(roots, lambda term: term not in chunks.held and not is_per_row(flow, term)))
    return [term for term in to_keep if term in needed and term not in chunks.held]


def _power_above(count: Index, most: int) -> Index:
    """The least power of two that is at least `count`, from 1 to `most`."""
    count = indices.minimum(indices.maximum(count, 1), most)
    if isinstance(count, int):
        return 2 ** (count - 1).bit_length()
    power = build.elemwise(Kind.SHL, 1, indices.sub(64, build.elemwise(Kind.CLZ, indices.sub(count, 1))))
    return indices.minimum(indices.maximum(power, 1), most)


@contextmanager
def raising(row: Part, maxima: Sequence[Maximum]) -> Iterator[None]:
    """Around what raises some maxima in a thread. Afterwards, their sums are corrected."""
    for maximum in maxima:
        row.hold(maximum.scale, value=maximum.old)
    yield
    for maximum in maxima:
        row.hold(maximum.base, value=maximum.new)
        row.hold(maximum.scale, row.held[maximum.scale], maximum.correction)
        for total in maximum.sums:
            row.hold(total, row.held[total], maximum.corrected(total))


def reduce_over_group(total: Term, buffer: ir.Value, members: Index, stride: Index) -> None:
    """Combine each element of a thread's buffer with those of the others, whose numbers are `stride` apart."""
    if indices.is_literal(members, 1):
        return
    with total.origin:
        loop = build.seq(0, buffer.type.shape[0], name="column", unroll=True) if buffer.type.rank else None
        with at_end_of(loop and loop.body):
            element, name = [loop.index] if loop else [], f"reduce_{total.detail.combiner}"
            operands = [build.read(buffer, element), build.index(members), build.index(stride)]
            build.bind(buffer, element, build_instruction(name, operands, total.type).result)


@contextmanager
def each_slot(count: int) -> Iterator[Index]:
    loop = build.seq(0, count, name="chunk", unroll=True)
    with ir.InsertionPoint(loop.body):
        yield loop.index


class Rows:
    def __init__(self, flow: Flow, sharing: Sharing, parts: Parts | None, *, is_invariant: bool):
        self._is_invariant = is_invariant
        self._flow, self._terms, self._sharing, self._slices = flow, flow.terms, sharing, parts
        self._is_row = sharing.along in flow.inner
        self._counts = [indices.div(n, sharing.vector if d == sharing.along else 1) for d, n in enumerate(flow.extents)]
        self._rows, self._chunks = (indices.product(self._counts[d] for d in ds) for ds in (flow.outer, flow.inner))
        self._threads = sharing.threads * sharing.blocks
        self._members = self._group_size()
        self._shrink_blocks()
        self._groups = indices.div(self._threads, self._members)
        self._totals: dict[Term, ir.Value] = {}
        self._early: dict[Term, ir.Value] = {}

    def _group_size(self) -> Index:
        sharing, chunks = self._sharing, self._chunks
        if not self._flow.outer:  # A spare group would load the one row again, while the first one stores it.
            return self._threads
        if sharing.most_members is not None and not self._is_row:
            return _power_above(indices.cdiv(chunks, sharing.chunks), sharing.most_members)
        if not self._is_row:
            spare = indices.div(self._threads, _power_above(self._rows, self._threads))
            spare = 1 if self._is_invariant else spare
            enough = _power_above(indices.cdiv(chunks, sharing.chunks), self._threads)
            return indices.minimum(enough, indices.maximum(spare, _LEAST_COLUMN_MEMBERS))
        needed = indices.cdiv(chunks, sharing.chunks)
        widest_bytes = max((read.dtype.size_bytes for read in reads_in(self._flow.roots)), default=1)
        if sharing.vector == 1 and (each := _SECTOR_BYTES // widest_bytes) < sharing.chunks:
            # Otherwise each of a warp's loads would touch many lines.
            needed = indices.maximum(needed, indices.minimum(indices.cdiv(chunks, each), WARP_THREADS))
        return _power_above(needed, sharing.most_members or self._threads)

    def _shrink_blocks(self) -> None:
        """Where there are known to be few rows."""
        rows, members = self._rows, self._members
        if self._is_row and self._slices is None and isinstance(rows, int) and isinstance(members, int):
            least = max(members, _LEAST_THREADS)
            while least < self._threads == self._sharing.threads and rows * members < _EVEN_BLOCKS * self._threads:
                self._threads //= 2
                self._sharing = replace(self._sharing, threads=self._threads)

    def build(self) -> None:
        extents = [*([self._slices.count] if self._slices else []), indices.cdiv(self._rows, self._groups)]
        with self._launch(extents) as (block, group):
            self._slice = block[0] if self._slices else 0
            self._take(indices.add(indices.mul(block[-1], self._groups), group))

    @contextmanager
    def _launch(self, extents: Sequence[Index]) -> Iterator[tuple[list[ir.Value], Index]]:
        """Build for one thread of a new grid. Gives the indices of its block, and the number of its group there."""
        sharing = self._sharing
        scope, cluster = (Scope.CLUSTER, sharing.blocks) if sharing.blocks > 1 else (Scope.GRID, None)
        grid = build.par(extents, ["slice", "block"][-len(extents) :], scope, sharing.threads, cluster=cluster)
        if cluster or sharing.resident:  # A block alone would leave memory idle while its cluster meets.
            set_choice(grid, "resident", sharing.resident or 2)
        with ir.InsertionPoint(grid.body):
            threads = build.par([self._threads], ["thread"], Scope.THREAD)
        with ir.InsertionPoint(threads.body):
            thread, apart = threads.indices[0], self._members if self._is_row else self._groups
            high, low = indices.div(thread, apart), indices.rem(thread, apart)
            group, self._member = (high, low) if self._is_row else (low, high)
            yield grid.indices, group

    def _take(self, row: Index) -> None:
        # A needless branch would let LLVM put each load off until its value is used.
        is_even = isinstance(self._rows, int) and isinstance(self._groups, int) and self._rows % self._groups == 0
        self._has_row = (Kind.LT, 0 if is_even else row, self._rows)
        self._row = Part(self._terms, self._cuts(row, self._flow.outer), {})
        self._load_for_finish()
        self._run_passes()

    def _cuts(self, number: Index, dimensions: range) -> dict[int, Subscript]:
        """Of the row or chunk with this number. Only the slowest dimension runs over if there is no such one."""
        along, vector = self._sharing.along, self._sharing.vector
        order = sorted(dimensions, key=lambda dimension: dimension == along)
        digits = zip(order, digits_of(number, [self._counts[dimension] for dimension in order]), strict=False)
        lengths = {along: vector} if vector > 1 else {}
        return {d: Subscript(indices.mul(digit, lengths.get(d, 1)), lengths.get(d)) for d, digit in digits}

    def _chunk(self, turn: Index) -> Chunk:
        number = indices.add(indices.mul(turn, self._members), self._member)
        return (Kind.LT, number, self._chunks), self._cuts(number, self._flow.inner)

    def _own_chunks(self) -> list[Chunks]:
        count, vector = self._sharing.chunks, self._sharing.vector
        if self._sharing.is_shifted:
            return shifted_chunks(self._flow, self._row.cuts, count, vector, self._member, self._members)
        return [Chunks(count, vector, self._chunk)]

    def _part(self, step: Index, slot: Index, chunks: Chunks) -> tuple[tuple[Kind, Index, Index], Part]:
        """A chunk, after the test of whether the row has it."""
        is_inside, cuts = chunks.at_turn(indices.add(indices.mul(step, chunks.count), slot))
        return is_inside, Part(self._terms, {**self._row.cuts, **cuts}, chunks.held, slot)

    def _let_for(self, term: Term, chunks: Chunks) -> ir.Value:
        length = chunks.vector if chunks.vector > 1 else None
        shape = {d: Subscript(0, length if d == self._sharing.along else None) for d in term.dimensions}
        return Part(self._terms, shape, {}).let_for(term, chunks.count)

    def _load(self, reads: Sequence[Term], step: Index, chunks: Chunks, most: int | None = None) -> None:
        """With no branches between them, so that all are in flight together."""
        if buffers := {read: self._let_for(read, chunks) for read in reads}:
            with each_slot(min(chunks.count, most or chunks.count)) as slot:
                self._load_slot(buffers, step, slot, chunks)

    def _load_slot(self, buffers: dict[Term, ir.Value], step: Index, slot: Index, chunks: Chunks) -> None:
        safe, (_, part) = frozenset(self._flow.inner if chunks.stays_inside else ()), self._part(step, slot, chunks)
        for read, buffer in buffers.items():
            may_leave = [bool(index.dimensions - safe) for index in read.indices]
            part.hold(read, buffer, self._flow.reader.padded(read, may_leave))

    def _run_passes(self) -> None:
        flow, passes = self._flow, passes_of(self._flow)
        is_resident = self._sharing.most_members is not None
        everything = terms_to_hold(flow, [root for each in passes for root in roots_of(*each)]) if is_resident else []
        kept = self._own_chunks() if is_resident else []
        for chunks in kept:
            self._load([term for term in everything if is_loaded_first(flow, term)], 0, chunks)
        finish = len(passes) - self._can_finish_early(passes)
        for number, (totals, stores) in enumerate(passes):
            if not is_resident:  # Memory must not change while a later pass may still read it.
                stores = [store for _, own in passes for store in own] if number == len(passes) - 1 else []
            roots = roots_of(totals, stores)
            for total in totals:
                identity = self._terms.identity(total.detail.combiner, total.type)
                self._totals[total] = self._row.hold(total, value=identity)
            if number == finish:
                self._finish()
            self._prepare(roots)
            for chunks in kept:
                ahead = self._sharing.early if number == len(passes) - 1 else ()
                self._work(0, _missing(flow, everything, roots, chunks), totals, stores, chunks, ahead)
                if number == len(passes) - 2:
                    self._load(self._sharing.early, 0, chunks, CHUNKS_AHEAD)
            if not is_resident:
                self._stream(totals, stores)
            self._meet(totals)
        if finish == len(passes):
            self._finish()

    def _can_finish_early(self, passes: Sequence[tuple[list[Term], list[Store]]]) -> bool:
        """Before a last pass that takes no totals, for which a row's own results then hold no registers."""
        written = {root_of(store.target) for store in self._last_stores}
        used = {read.root for read in reads_in(self._flow.roots)}
        used |= {root_of(store.target) for _, stores in passes for store in stores}
        return len(passes) > 1 and not passes[-1][0] and written.isdisjoint(used)

    def _prepare(self, roots: Sequence[Term]) -> None:
        """Compute once what is the same for a whole row."""

        def is_done(term: Term) -> bool:
            return is_per_row(self._flow, term) and not term.is_index

        known = [
            t for t in below(roots, lambda t: not is_done(t)) if is_done(t) and t.has_data and t.kind is not Form.BASE
        ]
        buffers = {term: self._row.let_for(term) for term in known if term not in self._row.held}
        if buffers:
            with when(self._has_row, (Kind.GT, self._chunks, 0)):
                for term, buffer in buffers.items():
                    self._row.hold(term, buffer)

    def _work(
        self,
        step: Index,
        terms: Sequence[Term],
        totals: Sequence[Term],
        stores: Sequence[Store],
        chunks: Chunks,
        ahead: Sequence[Term] = (),
    ) -> None:
        """The reads `ahead` have been loaded for the first chunks. Each chunk then loads them for a later one."""
        buffers = {term: self._let_for(term, chunks) for term in terms}
        chunks.held.update({term: buffer for term, buffer in self._row.held.items() if term not in chunks.held})
        with each_slot(chunks.count) as slot:
            is_inside, part = self._part(step, slot, chunks)
            with when(self._has_row, is_inside):
                for term, buffer in buffers.items():
                    part.hold(term, buffer)
                for total in totals:
                    part.accumulate(total, self._totals[total], total.operands[0])
                self._store(part, stores)
            if ahead and chunks.count > CHUNKS_AHEAD:
                with when((Kind.LT, slot, chunks.count - CHUNKS_AHEAD)):
                    later = indices.minimum(indices.add(slot, CHUNKS_AHEAD), chunks.count - 1)
                    self._load_slot({read: chunks.held.pop(read) for read in ahead}, step, later, chunks)

    def _store(self, part: Part, stores: Sequence[Store]) -> None:
        for store in stores:
            part.store(store)

    def _stream(self, totals: Sequence[Term], stores: Sequence[Store]) -> None:
        flow, [chunks] = self._flow, self._own_chunks()
        held = chunks.held
        maxima = maxima_of(self._terms, totals)
        later = [total for maximum in maxima for total in maximum.sums]
        first = [total for total in totals if total not in later]
        terms = terms_to_hold(flow, roots_of(totals, stores))
        steps = indices.cdiv(self._chunks, indices.mul(self._members, self._sharing.chunks))
        loop = build.seq(self._slice, steps, self._slices.count if self._slices else 1, "step")
        with ir.InsertionPoint(loop.body):
            self._load([term for term in terms if is_loaded_first(flow, term)], loop.index, chunks)
            early = set(below(roots_of(first, stores)))
            with raising(self._row, maxima):
                self._work(loop.index, [t for t in terms if t in early and t not in held], first, stores, chunks)
            if later:
                self._work(loop.index, [term for term in terms if term not in held], later, [], chunks)

    def _meet(self, totals: Sequence[Term]) -> None:
        """A running sum is first brought to its group's maximum."""
        maxima = maxima_of(self._terms, totals)
        later = [total for maximum in maxima for total in maximum.sums]
        with raising(self._row, maxima):
            for total in (total for total in totals if total not in later):
                self._reduce(total)
        for total in later:
            self._reduce(total)

    def _reduce(self, total: Term) -> None:
        reduce_over_group(total, self._totals[total], self._members, 1 if self._is_row else self._groups)

    @property
    def _last_stores(self) -> list[Store]:
        return [store for store in self._flow.stores if len(store.dimensions) <= len(self._flow.outer)]

    def _load_for_finish(self) -> None:
        """Such as a bias: its load would otherwise start only when the row's have ended."""
        needed = below((store.term for store in self._last_stores), lambda term: term.kind is not Form.TOTAL)
        reads = [t for t in needed if t.kind is Form.READ and t.dimensions and self._terms.plain_axes(t) is not None]
        part = Part(self._terms, self._row.cuts, self._early)
        buffers = {read: part.let_for(read) for read in reads[:_EARLY_READS] if self._is_row}
        if buffers:
            with when(self._has_row, (Kind.EQ, self._member, 0)):
                for read, buffer in buffers.items():
                    part.hold(read, buffer)

    def _finish(self) -> None:
        flow, slices, stores = self._flow, self._slices, self._last_stores
        written = {root_of(store.target) for store in stores}
        passes = [root for each in passes_of(flow) for root in roots_of(*each)]
        if not written.isdisjoint(read.root for read in reads_in(passes)):  # Other members have read them.
            BarrierOp(scope_id=Scope.CLUSTER if self._sharing.blocks > 1 else Scope.BLOCK)
        part, count = Part(self._terms, self._row.cuts, self._totals | self._early), slices.count if slices else 1
        is_first = (self._has_row, (Kind.EQ, self._member, 0))
        if stores and not (isinstance(count, int) and count > 1):
            with when(*is_first, (Kind.EQ, count, 1)):
                roots = [store.term for store in stores]
                for term in to_hold(roots, part.held.__contains__, lambda t: t.kind is Form.READ and t.root in written):
                    part.hold(term)
                self._store_once(part, stores)
        if slices:
            with when(*is_first, (Kind.GT, count, 1)):
                self._store_once(part, slices.stores(self._slice))

    def _store_once(self, part: Part, stores: Sequence[Store]) -> None:
        """Of the rows that share an element, the first stores it."""
        for store in stores:
            with when(*((Kind.EQ, part.cuts[d].start, 0) for d in self._flow.outer if d not in store.dimensions)):
                part.store(store)
