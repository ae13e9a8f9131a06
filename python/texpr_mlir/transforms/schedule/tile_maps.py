"""Give each thread of a kernel of maps a small tile: 16 bytes along the rows, of a few rows.

                                        scf.if aligned(16, x, y) && %M % 8 == 0 {
    texpr.kernel {                        texpr.par grid_threads (%i, %j) in (cdiv(N, 2), cdiv(M, 8)) {
      y(i, j) = f(x(i, j))        =>        y[%i * 2 for 2 pad, %j * 8 for 8 pad](i, j) = f(x[...](i, j))
    }                                     }
                                        } else { ...tiles of 8 rows and one column... }

All of a thread's loads come before its stores, so they are in flight together, and each byte moves once.
"""

import math
from collections.abc import Callable
from functools import partial

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.indices import power_below
from texpr_mlir.dialect.ops import KernelOp, Scope
from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.guards import Guard, build_variants
from texpr_mlir.transforms.edits.kernels import row_kernels
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.terms.algebra import Form, Term, below, reads_in
from texpr_mlir.transforms.terms.costs import work_of, work_of_one
from texpr_mlir.transforms.terms.footprints import main_dimension, require_vectors, runs_of, vector_length
from texpr_mlir.transforms.terms.precision import approximated
from texpr_mlir.transforms.terms.reading import Flow, flow_of
from texpr_mlir.transforms.terms.tiles import build_tiles, flattened, require_narrow, within_domain
from texpr_mlir.transforms.terms.writing import Part, to_hold
from texpr_mlir.transforms.threads.shifted_copies import build_shifted_copy, is_copy_of_rows

_SHORT = 7  # A thread takes all of a last dimension that is no longer, such as a pixel's channels.
_LEAST_ELEMENTS = 1024  # Fewer are as quick with one for each thread.
_MAX_ELEMENTS = 48  # Of one thread.
_MAX_WORK = 2048  # Of one thread.
_MAX_READS = 208  # Of one thread. They are all in flight together, and each waits in a register.
_BYTES_IN_FLIGHT = 32  # For each of a multiprocessor's 2048 threads, this is enough to keep memory busy.
_MAX_ROWS = 8
_LEAST_SHIFTED_VECTORS = 8  # In a shorter row, the ends are much of it.


def tile_maps(function: func.FuncOp) -> None:
    for kernel in row_kernels(function):
        with before(kernel):
            flow = flow_of(kernel)
            if flow is None or flow.inner or not flow.stores or not _is_large(flow):
                continue
            flow = flattened(flow.with_roots(approximated(flow.terms, flow.roots)))
            build_variants(variants := _variants(flow, kernel))
        if variants:
            kernel.erase()
    erase_unused(function)


def _is_large(flow: Flow) -> bool:
    return not all(isinstance(n, int) for n in flow.extents) or math.prod(flow.extents) >= _LEAST_ELEMENTS


def _variants(flow: Flow, kernel: KernelOp) -> list[tuple[Guard, Callable[[], None]]]:
    short = {d: n for d, n in enumerate(flow.extents) if isinstance(n, int) and 0 < n <= _SHORT}
    last = main_dimension(runs_of(flow))
    whole = {last: short[last]} if last in short and len(flow.extents) > 1 else {}
    runs = runs_of(flow, whole)
    along = main_dimension(runs)
    along = max(d for d in flow.outer if d not in whole) if along is None else along
    reads = sum(len(read.dimensions) == len(flow.extents) for read in reads_in(flow.roots))
    room = min(_MAX_ELEMENTS, _MAX_WORK // max(1, work_of(flow.roots)), max(_MAX_ROWS, _MAX_READS // max(1, reads)))
    room //= math.prod(whole.values())
    if room < 2:
        journal.note(kernel, "each thread takes one element, which is work enough")
        return []
    is_line = len(flow.extents) - len(whole) == 1
    length = math.gcd(vector_length(runs, along, None if is_line else flow.extents[along]), power_below(room))
    vectors, facts = Guard(Facts(kernel)), Facts(kernel)
    require_vectors(vectors, runs, along, length)
    if not is_line:
        vectors.multiple(flow.extents[along], length)
    down = _row_dimension(flow, {along, *short})

    def lengths(columns: int) -> dict[int, int]:
        if down is None:
            return {**whole, along: columns if columns > 1 else min(room, 4)}
        rows = _rows(flow, columns * math.prod(whole.values()), down)
        return {**whole, along: columns, down: min(rows, room // columns)}

    if length > 1:
        journal.note(kernel, f"each thread takes {length} neighbours at a time, where addresses are aligned")
        require_narrow(vectors, flow, lengths(length))
    aligned = [(vectors, partial(_build, flow, lengths(length), along))] if length > 1 else []
    return [*aligned, *_shifted_copies(flow, facts), (Guard(facts), partial(_build, flow, lengths(1), along))]


def _shifted_copies(flow: Flow, facts: Facts) -> list[tuple[Guard, Callable[[], None]]]:
    if not is_copy_of_rows(flow):
        return []
    guard, read, target = Guard(facts), flow.roots[0], root_of(flow.stores[0].target)
    length = VECTOR_BYTES // read.dtype.size_bytes
    if facts.interval(flow.extents[-1]).high < _LEAST_SHIFTED_VECTORS * length:
        return []
    for root in (read.root, target):
        guard.aligned(root, VECTOR_BYTES)
    is_even = facts.is_multiple(extents_of(target)[-1], length)
    return [(guard, partial(build_shifted_copy, flow, has_even_target=is_even))]


def _row_dimension(flow: Flow, taken: set[int]) -> int | None:
    """Along this one a thread takes several rows: where they have the most work in common, or else the last."""
    terms = below(flow.roots)
    shared = {d: sum(work_of_one(t) for t in terms if t.dimensions and d not in t.dimensions) for d in flow.outer}
    return max((d for d in flow.outer if d not in taken), key=lambda d: (shared[d], d), default=None)


def _rows(flow: Flow, columns: int, down: int) -> int:
    reads = reads_in(flow.roots)
    tensors = {read.root: read.dtype.size_bytes for read in reads if len(read.dimensions) == len(flow.extents)}
    rows = -(-_BYTES_IN_FLIGHT // max(1, columns * sum(tensors.values())))
    is_stencil = len([read for read in reads if read.root in tensors]) > len(tensors)
    in_common = sum(work_of_one(t) for t in below(flow.roots) if down not in t.dimensions)
    if is_stencil or 2 * in_common > work_of(flow.roots):
        rows = max(rows, _MAX_ROWS // 2)
    return min(_MAX_ROWS, 2 ** (rows - 1).bit_length())


def _build(flow: Flow, lengths: dict[int, int], along: int) -> None:
    par, cuts = build_tiles(flow, lengths, sorted(flow.outer, key=lambda d: d == along), Scope.GRID_THREADS)
    with ir.InsertionPoint(par.body):
        flow = within_domain(flow, cuts)
        part, written = Part(flow.terms, cuts, {}), {root_of(store.target) for store in flow.stores}

        def must_come_first(term: Term) -> bool:
            return term.kind is Form.READ and len(flow.stores) > 1 and term.root in written

        for term in to_hold(flow.roots, lambda _: False, must_come_first):
            part.hold(term)
        # A store would keep the loads of the next statement waiting.
        for store in flow.stores[:-1]:
            if store.term.has_data and store.term not in part.held:
                part.hold(store.term)
        for store in flow.stores[::-1]:
            part.store(store)
