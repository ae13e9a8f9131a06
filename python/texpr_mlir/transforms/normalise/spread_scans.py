"""Carry out a running sum in one pass of a whole grid, together with the loops that make and use its terms.

    s = 0
    texpr.seq %i { s += x[%i];  t[%i] = s }           texpr.par grid (%tile) { (scan 4096 terms; publish their sum;
    texpr.par (%i) { y[f(t[%i])] = ... }        =>        add the sums of the tiles before; y[f(s)] = ...) }

A tile waits for the sums of the earlier tiles in its group of 256, and of the earlier groups, which the last tile of
each publishes. Nothing waits in a chain, and the order of the sums is fixed, so the bits are the same on every run.
Blocks start in the order of their numbers, so those that one waits for are running.

A product of some factors may overflow or vanish where the loop's own values do not. So a row of a running product, or
of `h = a * h + x`, in which any value is not finite is taken again afterwards, in order.
"""

from functools import partial, reduce

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.host import is_host_value
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.instructions import build_instruction
from texpr_mlir.dialect.native import clone
from texpr_mlir.dialect.ops import BarrierOp, Kind, Level, Scope, SeqOp
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.traverse import ancestors, erase_unused, is_defined_in, nested, users_of
from texpr_mlir.dialect.types import Index, dtype_of, scalar_type
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.batches import Values, alike, copy_with, early_reads, read_early
from texpr_mlir.transforms.edits.guards import Guard, build_variants, when
from texpr_mlir.transforms.edits.rewriting import before, hoisted, not_negative
from texpr_mlir.transforms.normalise.scan_steps import LinearSteps, Steps
from texpr_mlir.transforms.normalise.scans import Scan, as_scan, join_neighbours
from texpr_mlir.transforms.terms.tiles import NARROW

_THREADS = 256
_TERMS = 16  # Of one thread.
_TILE = _THREADS * _TERMS
_LEAST_TERMS = 256  # A shorter row stays with one thread.
_WORD_BITS = 32  # Of a sum, beside the bit that says that it is there.


def spread_scans(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        for scan in filter(None, [as_scan(op) for op in block]):
            if not _is_launchable(scan):
                continue
            facts = Facts(scan.outer)
            narrow, guard = Guard(facts), Guard(facts)
            with before(scan.outer):
                length = not_negative(hoisted(scan.loop.bounds[1], scan.outer), facts)
            if scan.rows or isinstance(length, int):
                narrow.at_least(length, _LEAST_TERMS)
                guard.at_least(length, _LEAST_TERMS)
            narrow.at_most(length, NARROW)  # The same kernel, with indices of 32 bits.
            if not guard.is_possible:
                continue
            join_neighbours(scan)
            journal.note(scan.loop, "this running sum takes one pass of the whole grid")
            with before(scan.outer), scan.loop.origin:
                spread, serial = _Grid(scan, length).build, partial(clone, scan.outer, {})
                build_variants([(narrow, spread), (guard, spread), (Guard(facts), serial)])
            running, is_outside = scan.update.base, not is_defined_in(scan.update.base, scan.outer)
            scan.outer.erase()
            if is_outside and len(users := users_of(running)) == 1:
                users[0].erase()  # Its first value, which would take a launch.
    erase_unused(function)


def _is_launchable(scan: Scan) -> bool:
    """Whether the host knows if the scan runs, and how long it is. Control that depends on data stays in a kernel."""
    control = [scan.loop, scan.outer, *ancestors(scan.outer)]
    return not any(isinstance(op, scf.WhileOp) or not all(map(is_host_value, op.operands)) for op in control)


class _Grid:
    def __init__(self, scan: Scan, length: Index):
        self._scan, self._length, self._steps = scan, length, (LinearSteps if scan.scaling else Steps)(scan)
        self._type, self._identity, self._combined = self._steps.type, self._steps.identity, self._steps.combined
        self._words = dtype_of(self._type).bits // _WORD_BITS

    def _or_identity(self, condition: ir.Value, value: ir.Value) -> ir.Value:
        return self._steps.either(condition, value, self._identity())

    def build(self) -> None:
        rows = [not_negative(extent, Facts(self._scan.outer)) for extent in self._scan.rows]
        tiles, word = indices.cdiv(self._length, _TILE), scalar_type(DType.U64)
        self._last = indices.add(tiles, indices.cdiv(tiles, _THREADS))  # It says that a row is to be taken again.
        board = build.let(
            [*rows, indices.add(self._last, int(self._scan.may_overflow)), self._words], word, "published"
        )
        build.bind(board, [], build.constant(0, word))
        self._board, self._tiles = board, tiles  # The sums of the tiles, then those of the groups.
        grid = build.par([*rows, tiles], [*["row"] * len(rows), "tile"], Scope.GRID, _THREADS)
        with ir.InsertionPoint(grid.body):
            warp_sums = build.let([_THREADS // WARP_THREADS], self._type, "warp_sums", Level.SHARED)
            self._in_order = (
                build.let([_THREADS // WARP_THREADS], self._type, "parts", Level.SHARED) if self._scan.scaling else None
            )
            threads = build.par([_THREADS], ["thread"], Scope.THREAD)
        *self._row, self._tile = grid.indices
        self._thread = threads.indices[0]
        with ir.InsertionPoint(threads.body):
            self._work(warp_sums)
        if self._scan.may_overflow:
            self._take_again()

    def _take_again(self) -> None:
        outer = clone(self._scan.outer, {})
        [loop] = nested(outer, SeqOp)
        with before(loop):
            flag = build.read(self._board, [*(outer.indices if self._scan.rows else ()), self._last, 0])
            with when((Kind.NE, flag, build.constant(0, flag.type))):
                clone(loop, {})
        loop.erase()

    def _work(self, warp_sums: ir.Value) -> None:
        scan, warp, lane = self._scan, indices.div(self._thread, WARP_THREADS), indices.rem(self._thread, WARP_THREADS)
        first = indices.add(indices.add(indices.mul(self._tile, _TILE), indices.mul(warp, WARP_THREADS * _TERMS)), lane)
        groups = alike(early_reads(scan.outer, scan.written))
        buffers = [(reads, build.let([_TERMS], reads[0].result.type, "loaded")) for reads in groups]
        sums, carry = build.let([_TERMS], self._type, "sums"), build.let([], self._type, "carry")

        def each_term() -> tuple[ir.Block, Index, Index, Values]:
            loop = build.seq(0, _TERMS, name="term", unroll=True)
            with ir.InsertionPoint(loop.body):
                index = indices.add(first, indices.mul(loop.index, WARP_THREADS))
            return loop.body, loop.index, index, dict(zip(scan.indices, [*self._row, index], strict=True))

        def loaded(slot: Index) -> Values:
            return {read.result: build.read(buffer, [slot]) for reads, buffer in buffers for read in reads}

        block, slot, index, values = each_term()
        with ir.InsertionPoint(block):
            for reads, buffer in buffers:
                build.bind(buffer, [slot], read_early(reads[0], scan.outer, values))
        build.bind(carry, [], self._identity())
        block, slot, index, values = each_term()
        with ir.InsertionPoint(block):
            build.bind(sums, [slot], self._identity())
            with when((Kind.LT, index, self._length)):
                copy_with(scan.making_term, values, loaded(slot))
                build.bind(sums, [slot], self._steps.of(*(values.get(term, term) for term in scan.terms)))
            across = self._counted if scan.counts else self._across_lanes
            own, whole = across(build.read(carry), build.read(sums, [slot]), lane)
            build.bind(sums, [slot], own)
            build.bind(carry, [], whole)
        with when((Kind.EQ, lane, 0)):
            build.bind(warp_sums, [warp], build.read(carry))
        BarrierOp(scope_id=Scope.BLOCK)
        parts = [build.read(warp_sums, [number]) for number in range(_THREADS // WARP_THREADS)]
        earlier = [
            self._or_identity(build.elemwise(Kind.GT, warp, number), part) for number, part in enumerate(parts[:-1])
        ]
        start = self._combined(self._before_tile(self._combined(*parts)), self._combined(*earlier))
        block, slot, index, values = each_term()
        with ir.InsertionPoint(block), when((Kind.LT, index, self._length)):
            total = self._steps.applied(self._combined(start, build.read(sums, [slot])))
            if scan.may_overflow:
                with when((Kind.NE, build.elemwise(Kind.SUB, total, total), build.constant(0, total.type))):
                    self._atomic("atomic_exch", [self._last, 0], build.constant(1, self._board.type.element_type))
            copy_with(scan.using_sum, values, loaded(slot) | dict.fromkeys(scan.sums, total))

    def _shuffled(self, name: str, value: ir.Value, number: int) -> ir.Value:
        lanes, halves = build.constant(number, scalar_type(DType.I32)), self._steps.parts(value)
        return self._steps.of(*(build_instruction(name, [half, lanes], half.type).result for half in halves))

    def _across_lanes(self, carry: ir.Value, value: ir.Value, lane: Index) -> tuple[ir.Value, ir.Value]:
        """The running sum at this lane, and at the last."""
        for distance in (2**power for power in range(WARP_THREADS.bit_length() - 1)):
            both = self._combined(self._shuffled("shfl_up", value, distance), value)
            value = self._steps.either(build.elemwise(Kind.GE, lane, distance), both, value)
        own = self._combined(carry, value)
        return own, self._shuffled("shfl", own, WARP_THREADS - 1)

    def _counted(self, carry: ir.Value, value: ir.Value, lane: Index) -> tuple[ir.Value, ir.Value]:
        """The same for terms that are 0 or 1, with one vote in place of six shuffles."""
        word = scalar_type(DType.U32)
        flags = build_instruction("ballot", [build.cast(value, scalar_type(DType.BOOL))], word).result
        so_far = build.elemwise(Kind.SHL, flags, build.cast(build.index(indices.sub(WARP_THREADS - 1, lane)), word))
        own, whole = (build.cast(build.elemwise(Kind.POPCOUNT, bits), self._type) for bits in (so_far, flags))
        return self._combined(carry, own), self._combined(carry, whole)

    def _before_tile(self, own: ir.Value) -> ir.Value:
        group, place = indices.div(self._tile, _THREADS), indices.rem(self._tile, _THREADS)
        found = build.let([], self._type, "earlier")
        with when((Kind.EQ, self._thread, 0)):
            self._publish(self._tile, own)
        build.bind(found, [], self._identity())
        with when((Kind.LT, self._thread, place)):
            build.bind(found, [], self._awaited(indices.add(indices.mul(group, _THREADS), self._thread)))
        in_group = self._across_block(build.read(found))
        with when((Kind.EQ, self._thread, 0), (Kind.EQ, place, _THREADS - 1)):
            self._publish(indices.add(self._tiles, group), self._combined(in_group, own))
        build.bind(found, [], self._identity())
        if self._in_order is None:
            with ir.InsertionPoint((loop := build.seq(self._thread, group, _THREADS, "group")).body):
                build.bind(found, [], self._awaited(indices.add(self._tiles, loop.index)), self._scan.update.combiner)
        else:  # Each thread takes neighbours.
            each = indices.cdiv(group, _THREADS)
            first = indices.mul(self._thread, each)
            end = indices.minimum(indices.add(first, each), group)
            with ir.InsertionPoint((loop := build.seq(first, end, name="group")).body):
                awaited = self._awaited(indices.add(self._tiles, loop.index))
                build.bind(found, [], self._combined(build.read(found), awaited))
        return self._combined(self._across_block(build.read(found)), in_group)

    def _across_block(self, value: ir.Value) -> ir.Value:
        if self._in_order is None:
            name = f"reduce_{self._scan.update.combiner}"
            return build_instruction(name, [value, build.index(_THREADS), build.index(1)], self._type).result
        lane = indices.rem(self._thread, WARP_THREADS)
        _, whole = self._across_lanes(self._identity(), value, lane)
        with when((Kind.EQ, lane, 0)):
            build.bind(self._in_order, [indices.div(self._thread, WARP_THREADS)], whole)
        BarrierOp(scope_id=Scope.BLOCK)
        total = self._combined(*(build.read(self._in_order, [warp]) for warp in range(_THREADS // WARP_THREADS)))
        BarrierOp(scope_id=Scope.BLOCK)
        return total

    def _atomic(self, name: str, element: list[Index], value: ir.Value) -> ir.Value:
        return build_instruction(
            name, [build.window(self._board, [*self._row, *element]), value], value.type, writes=[0]
        ).result

    def _publish(self, position: Index, value: ir.Value) -> None:
        """Each word has its own flag, so that none needs a fence."""
        word = self._board.type.element_type
        bits = build.cast(build.elemwise(Kind.BITCAST, value, result=self._bits_type), word)
        for number in range(self._words):
            part = build.elemwise(Kind.SHR, bits, build.constant(number * _WORD_BITS, word)) if number else bits
            flagged = build.elemwise(Kind.OR, part, build.constant(2**_WORD_BITS, word))
            self._atomic("atomic_exch", [position, number], flagged)

    def _awaited(self, position: Index) -> ir.Value:
        word, parts = self._board.type.element_type, []
        for number in range(self._words):
            seen, zero = build.let([], word, "seen"), build.constant(0, word)
            build.bind(seen, [], zero)
            loop = scf.WhileOp([], [])
            with ir.InsertionPoint(loop.before.blocks.append()):
                scf.ConditionOp(build.elemwise(Kind.EQ, build.read(seen), zero), [])
            with ir.InsertionPoint(loop.after.blocks.append()):
                build.bind(seen, [], self._atomic("atomic_or", [position, number], zero))
                scf.YieldOp([])
            part = build.cast(build.cast(build.read(seen), scalar_type(DType.U32)), word)
            parts.append(build.elemwise(Kind.SHL, part, build.constant(number * _WORD_BITS, word)) if number else part)
        bits = build.cast(reduce(partial(build.elemwise, Kind.OR), parts), self._bits_type)
        return build.elemwise(Kind.BITCAST, bits, result=self._type)

    @property
    def _bits_type(self) -> ir.Type:
        return scalar_type(DType.U32 if self._words == 1 else DType.U64)
