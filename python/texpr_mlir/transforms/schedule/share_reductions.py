"""Give each row of a kernel of reductions to a group of threads, whose size follows the row's length at run time.

    texpr.kernel {                     texpr.par grid (%block) in (cdiv(R, 256 / G)) { texpr.par thread (%t) in (256) {
      m(r) max= x(r, c)                  (load 4 vectors of the row; take their maximum; `reduce_max` it over G threads)
      y(r, c) = x(r, c) - m(r)   =>      (store 4 vectors)
    }                                  } }

A row that several passes need stays in registers, of one thread or of up to a whole cluster. A longer one is read again
in each pass, and a sum that can be corrected as it goes saves one. A single pass over few rows is also cut into slices
for many blocks, whose sums a second kernel combines. How that is done depends on the sizes alone.
"""

import math
from dataclasses import replace
from functools import partial

from mlir.dialects import func

from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.ops import KernelOp
from texpr_mlir.dialect.scopes import is_batch_invariant, target_of
from texpr_mlir.dialect.signature import strides_of
from texpr_mlir.dialect.traverse import erase_unused
from texpr_mlir.dialect.types import Index
from texpr_mlir.targets.nvvm.vectors import VECTOR_BYTES
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.guards import Guard, build_variants
from texpr_mlir.transforms.edits.kernels import row_kernels
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.terms.algebra import reads_in
from texpr_mlir.transforms.terms.costs import work_of
from texpr_mlir.transforms.terms.footprints import Run, main_dimension, require_vectors, runs_of, vector_length
from texpr_mlir.transforms.terms.precision import approximated
from texpr_mlir.transforms.terms.reading import Flow, flow_of
from texpr_mlir.transforms.terms.tiles import NARROW
from texpr_mlir.transforms.threads.groups import CHUNKS_AHEAD, Sharing, build_rows
from texpr_mlir.transforms.threads.parts import Parts, if_several
from texpr_mlir.transforms.threads.passes import bytes_of, count_passes, held_bytes, last_held_bytes, shared_reads

_THREADS = 256
_WIDE_THREADS = 512
_CLUSTER = 8
_MAX_ELEMENTS = 32  # Of one thread, at a time.
_MAX_HELD_BYTES = 128  # Of one thread.
_MAX_WARP_HELD_BYTES = 160
_ROOM_BYTES = 192  # With what it loads ahead,
_ROOMY_BLOCKS = 3  # if a multiprocessor need hold only this many blocks.
_MAX_WORK = 2048
_STREAMED_VECTORS = 4
_STREAMED_SCALARS = 8
_ENOUGH_BLOCKS = 512  # With fewer, rows are cut into slices,
_SLICED_BLOCKS = 2048  # until there are this many blocks,
_SLICE_ELEMENTS = 16384  # or each has this few terms.
_BLOCK_COLUMNS = 128
_USUAL_ROWS = 128  # Where the number of rows may not decide.


def share_reductions(function: func.FuncOp) -> None:
    # All are read first: what an earlier kernel writes is far harder to prove from its schedule.
    for kernel, flow in [(kernel, _flow_at(kernel)) for kernel in row_kernels(function)]:
        if flow is None or not flow.inner:
            continue
        with before(kernel):
            if flow.stores:
                _schedule(flow.with_roots(approximated(flow.terms, flow.roots)), kernel)
        kernel.erase()
    erase_unused(function)


def _flow_at(kernel: KernelOp) -> Flow | None:
    with before(kernel):
        return flow_of(kernel)


def _schedule(flow: Flow, kernel: KernelOp) -> None:
    runs, facts = runs_of(flow), Facts(kernel)
    along = main_dimension(runs)
    along = flow.inner[-1] if along is None else along
    elements = min(_MAX_ELEMENTS, indices.power_below(_MAX_WORK // max(1, work_of(flow.roots))))
    length = min(elements, vector_length(runs, along, flow.extents[along]))
    passes, is_invariant = count_passes(flow), is_batch_invariant(kernel)
    length = 1 if is_invariant and along in flow.outer else length  # Or the number of rows would choose the variant.
    slices = _slices(flow, along, facts, _USUAL_ROWS if is_invariant else None) if passes == 1 else None
    sharings, shifted = [], _shifted(flow, runs, elements, kernel) if passes > 1 and not is_invariant else []
    for vector in dict.fromkeys([length, 1]):
        if vector == 1 and shifted:
            chunks = min(_held_chunks(flow, along, 1, elements), _MAX_ELEMENTS // 2)
            sharings += [*shifted, Sharing(along, 1, chunks, _THREADS, most_members=WARP_THREADS)]
        elif passes > 1:
            chunks = _held_chunks(flow, along, vector, elements)
            sharings += [_with_early_reads(flow, each) for each in _resident(flow, along, vector, chunks, kernel)]
        streamed = min(_STREAMED_VECTORS if vector > 1 else _STREAMED_SCALARS, max(1, elements // vector))
        sharings.append(Sharing(along, vector, streamed, _THREADS))
    where = "each row" if along in flow.inner else "neighbouring columns"
    how = f"{passes} passes over registers, while the terms fit them" if passes > 1 else "one pass"
    journal.note(kernel, f"a group of threads shares {where}, in {how}")
    build_variants((_guard(flow, runs, s, facts), partial(build_rows, flow, s, slices, kernel)) for s in sharings)
    if slices is not None:
        journal.note(kernel, "with few rows, each is cut into slices, whose sums a second kernel combines")
        several = Guard(facts)
        several.at_least(slices.count, 2)
        build_variants([(several, partial(_combine, flow, slices, kernel))])


def _held_chunks(flow: Flow, along: int, vector: int, most_elements: int) -> int:
    """A few more than usual, if one warp then holds a row, and needs no barrier."""
    each_bytes, inner = max(4, held_bytes(flow)), [flow.extents[dimension] for dimension in flow.inner]
    chunks = max(1, min(most_elements, indices.power_below(_MAX_HELD_BYTES // each_bytes)) // vector)
    if not flow.outer or along in flow.outer or not all(isinstance(extent, int) for extent in inner):
        return chunks
    in_a_warp = -(-math.prod(inner) // (vector * WARP_THREADS))
    fits = in_a_warp * vector <= min(_MAX_ELEMENTS, 3 * most_elements // 2, _MAX_WARP_HELD_BYTES // each_bytes)
    return max(chunks, in_a_warp) if fits else chunks


def _resident(flow: Flow, along: int, vector: int, chunks: int, kernel: KernelOp) -> list[Sharing]:
    if along not in flow.inner:
        return [Sharing(along, vector, chunks, _THREADS, most_members=32 if vector > 1 else 8)]
    if vector == 1:  # Each element takes a register and an instruction of its own.
        return [Sharing(along, 1, min(chunks, _MAX_ELEMENTS // 2), _WIDE_THREADS, most_members=_WIDE_THREADS)]
    blocks = _CLUSTER if target_of(kernel).has_clusters else 1
    threads = _THREADS if 2 * vector * chunks > _MAX_ELEMENTS else _WIDE_THREADS
    shapes = dict.fromkeys([(threads, 1), (_WIDE_THREADS, blocks)])
    return [Sharing(along, vector, chunks, *shape, most_members=math.prod(shape)) for shape in shapes]


def _with_early_reads(flow: Flow, sharing: Sharing) -> Sharing:
    """What all rows share, such as a gain, is on its way before the last total is known, if it has registers."""
    if sharing.along not in flow.inner or sharing.vector == 1:
        return sharing
    early, has_own_stores = tuple(shared_reads(flow)), any(len(s.dimensions) <= len(flow.outer) for s in flow.stores)
    if sharing.blocks > 1 and has_own_stores:  # A cluster's blocks have no registers to spare for both.
        return sharing
    each_bytes = sharing.chunks * last_held_bytes(flow) + min(sharing.chunks, CHUNKS_AHEAD) * bytes_of(early)
    if each_bytes * sharing.vector <= _MAX_HELD_BYTES:
        return replace(sharing, early=early)
    fits = sharing.threads == _THREADS and each_bytes * sharing.vector <= _ROOM_BYTES
    return replace(sharing, early=early, resident=_ROOMY_BLOCKS) if fits and early else sharing


def _shifted(flow: Flow, runs: list[Run], most_elements: int, kernel: KernelOp) -> list[Sharing]:
    """Vectors for rows of any length, such as a vocabulary's. A spare chunk repeats a load, which no store may race."""
    along, large = flow.inner[0], [run for run in runs if run.rank == len(flow.extents)]
    is_in_place = {root_of(store.target) for store in flow.stores} & {read.root for read in reads_in(flow.roots)}
    if len(flow.inner) > 1 or not flow.outer or {run.dimension for run in large} != {along} or is_in_place:
        return []
    vector = min(most_elements, VECTOR_BYTES // max(run.step_bytes for run in large))
    if vector < 2 or vector.bit_count() > 1 or any(strides_of(run.root) for run in large):
        return []
    chunks = _held_chunks(flow, along, vector, most_elements)
    # What all rows share is then read element by element, for which a cluster's blocks lack the registers.
    is_full = chunks > 1 and shared_reads(flow) and chunks * vector * held_bytes(flow) >= _MAX_HELD_BYTES
    return [
        replace(sharing, is_shifted=True, chunks=chunks - 1 if is_full and sharing.blocks > 1 else chunks)
        for sharing in _resident(flow, along, vector, chunks, kernel)
    ]


def _guard(flow: Flow, runs: list[Run], sharing: Sharing, facts: Facts) -> Guard:
    guard = Guard(facts)
    if sharing.is_shifted:
        for run in (run for run in runs if run.rank == len(flow.extents)):
            guard.aligned(run.root, math.gcd(VECTOR_BYTES, sharing.vector * run.step_bytes))
        guard.at_least(flow.extents[sharing.along], 2 * sharing.vector * sharing.vector * sharing.chunks)
    elif sharing.vector > 1:
        require_vectors(guard, runs, sharing.along, sharing.vector)
        guard.multiple(flow.extents[sharing.along], sharing.vector)
    if sharing.vector > 1 or sharing.most_members is not None:
        guard.at_most(indices.product(flow.extents[dimension] for dimension in flow.outer), NARROW // _CLUSTER)
    if sharing.most_members is not None:
        terms = sharing.most_members * sharing.chunks * (sharing.vector if sharing.along in flow.inner else 1)
        guard.at_most(indices.product(flow.extents[dimension] for dimension in flow.inner), terms)
    return guard


def _slices(flow: Flow, along: int, facts: Facts, rows: Index | None) -> Parts | None:
    if not flow.totals() or not all(map(is_function_of_sizes, flow.extents)):
        return None
    outer, inner = ([flow.extents[d] for d in dimensions] for dimensions in (flow.outer, flow.inner))
    rows, terms = rows or indices.product(outer), indices.product(inner)
    width = 1 if along in flow.inner else indices.minimum(indices.maximum(rows, 1), _BLOCK_COLUMNS)
    blocks = indices.maximum(indices.cdiv(rows, width), 1)
    wanted = indices.mul(indices.div(_SLICED_BLOCKS, blocks), indices.minimum(indices.div(_ENOUGH_BLOCKS, blocks), 1))
    count = indices.maximum(indices.minimum(wanted, indices.div(terms, indices.cdiv(_SLICE_ELEMENTS, width))), 1)
    if facts.interval(count).high == 1:
        return None
    return Parts(flow.reader, flow.totals(), dict(enumerate(outer)), count, if_several(count))


def _combine(flow: Flow, parts: Parts, kernel: KernelOp) -> None:
    rank = len(flow.outer)
    rest = parts.combined([s for s in flow.stores if len(s.dimensions) == rank], dict(enumerate(flow.extents[:rank])))
    build_rows(rest, Sharing(max(0, rank - 1), 1, _STREAMED_SCALARS, _THREADS), None, kernel)
