"""Let a kernel of rows take the totals down the columns of what it reads, as a norm's gradients need.

texpr.kernel { t(r) += x(r, c); y(r, c) = x(r, c) * t(r) }        if (rows fit registers) {
texpr.kernel { g(c) += x(r, c) * t(r) }                     =>      (one pass over `x`); (add the parts of `g`)
                                                                  } else { (the two kernels) }
"""

from collections.abc import Iterable, Sequence
from functools import partial

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import edges_over, tensors_behind
from texpr_mlir.dialect.ops import KernelOp
from texpr_mlir.dialect.scopes import host_blocks, is_batch_invariant, target_of
from texpr_mlir.dialect.traverse import clone_all, erase_unused
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.guards import Guard, build_variants
from texpr_mlir.transforms.edits.rewriting import before, ops_from
from texpr_mlir.transforms.terms.algebra import Term, Terms, reads_in, totals_in
from texpr_mlir.transforms.terms.footprints import Run, main_dimension, require_vectors, runs_of, vector_length
from texpr_mlir.transforms.terms.precision import approximated
from texpr_mlir.transforms.terms.reading import Flow, Reader, Store, can_fault, flow_of
from texpr_mlir.transforms.terms.tiles import NARROW
from texpr_mlir.transforms.threads.groups import Sharing, build_rows
from texpr_mlir.transforms.threads.parts import Parts
from texpr_mlir.transforms.threads.passes import count_passes, held_bytes
from texpr_mlir.transforms.threads.turns import Turns

_ELEMENTS = 16  # Of one thread.
_MAX_HELD_BYTES = 24  # For each of those, with its totals.
_THREADS, _WIDE_THREADS = 256, 512
_LEAST_TURNS = 8  # With fewer, the parts would take as many bytes as a second pass.
_LEAST_ROWS = 128
_PARTS_IN_FLIGHT = 8
_MAX_DISTANCE = 4  # Kernels.


def join_columns(function: func.FuncOp) -> None:
    for block in list(host_blocks(function)):
        kernels: list[KernelOp | None] = [op for op in block if isinstance(op, KernelOp) and not choice_of(op, "tiled")]
        for first, second in ((n, n + gap) for gap in range(1, _MAX_DISTANCE) for n in range(len(kernels) - gap)):
            early, late = kernels[first], kernels[second]
            if early is not None and late is not None and _may_meet(early, late) and _join(early, late):
                kernels[first] = kernels[second] = None
    erase_unused(function)


def _may_meet(early: KernelOp, late: KernelOp) -> bool:
    """Whether they read one matrix, and the earlier can wait for the later."""
    effects = effects_of(early)
    if not any(tensor.type.rank > 1 for tensor in effects.reads & effects_of(late).reads) or is_batch_invariant(late):
        return False
    return not effects.shared_with(effects_of(*ops_from(early, late)[1:]))


def _join(early: KernelOp, late: KernelOp) -> bool:
    reader = Reader(Terms())
    with before(late):
        first, second = flow_of(early, reader), flow_of(late, reader)
        if first is None or second is None:
            return False
        rows, columns = (first, second) if _is_of_rows(first) else (second, first)
        if not _is_of_rows(rows) or (summands := _summands(rows, columns, is_later=columns is second)) is None:
            return False
        facts, runs = Facts(late), runs_of(rows) + _runs_of_terms(rows, list(summands.values()))
        vector = vector_length(runs, rows.inner[0], rows.extents[-1])
        if vector == 1 or held_bytes(rows) + sum(total.dtype.size_bytes for total in summands) > _MAX_HELD_BYTES:
            return False
        rows = rows.with_roots(approximated(rows.terms, rows.roots))
        variants = []
        for threads in (_THREADS, _WIDE_THREADS):
            guard, count = Guard(facts), indices.product(rows.extents[:-1])
            require_vectors(guard, runs, rows.inner[0], vector)
            guard.multiple(rows.extents[-1], vector)
            guard.at_most(rows.extents[-1], threads * _ELEMENTS)
            guard.at_least(count, _LEAST_ROWS)
            guard.at_most(count, NARROW // _WIDE_THREADS)
            chunks, resident = _ELEMENTS // vector, _WIDE_THREADS // threads
            sharing = Sharing(rows.inner[0], vector, chunks, threads, most_members=threads, resident=resident)
            variants.append((guard, partial(_build, rows, columns, summands, sharing, late)))
        if not any(guard.is_possible for guard, _ in variants):
            return False
        journal.note(late, "while its rows fit registers, the kernel that takes them also totals their columns")
        build_variants([*variants, (Guard(facts), partial(_both, early, late))])
    early.erase()
    late.erase()
    return True


def _both(early: KernelOp, late: KernelOp) -> None:
    clone_all([early, late], {})


def _is_of_rows(flow: Flow) -> bool:
    is_matrix = len(flow.inner) == 1 and bool(flow.outer) and all(map(is_function_of_sizes, flow.extents))
    return is_matrix and count_passes(flow) > 1 and main_dimension(runs_of(flow)) in flow.inner


def _runs_of_terms(flow: Flow, terms: Sequence[Term]) -> list[Run]:
    model = flow.stores[0]
    return runs_of(
        Flow(flow.reader, [Store(model.target, model.dimensions, t, t.origin) for t in terms], flow.extents, flow.outer)
    )


def _behind(buffers: Iterable[ir.Value]) -> set[ir.Value]:
    return {tensor for buffer in buffers for tensor in tensors_behind(buffer)}


def _summands(rows: Flow, columns: Flow, *, is_later: bool) -> dict[Term, Term] | None:
    """The terms of the columns' totals, in the dimensions of the rows and from memory as it was before both."""
    terms, totals, rank = rows.terms, columns.totals(), len(rows.outer)
    is_turned = len(columns.outer) == 1 and len(columns.extents) == len(rows.extents)
    if not is_turned or not all(map(same, [*columns.extents[1:], columns.extents[0]], rows.extents)):
        return None
    if (
        not totals
        or any(len(store.dimensions) > 1 for store in columns.stores)
        or totals_in(t.operands[0] for t in totals)
    ):
        return None
    places = {terms.index((d + 1) % (rank + 1)): terms.index(d) for d in range(rank + 1)}
    summands = {total: terms.substituted(total.operands[0], places) for total in totals}
    reads, row_reads, given = reads_in(summands.values()), reads_in(rows.roots), {}
    for read in reads:
        for store in (store for store in rows.stores if read.may_read(store.target)):
            is_own = read.detail.buffer == store.target and read.indices == tuple(map(terms.index, store.dimensions))
            if not (is_later and is_own and read.condition.number == 1) or edges_over(store.target):
                return None
            given[read] = store.term
    summed = reads_in(total.operands[0] for total in totals)
    finish = _behind(read.root for read in reads_in(columns.roots) if read not in summed)
    stored, outputs = (_behind(store.target for store in flow.stores) for flow in (rows, columns))
    inputs = _behind(read.root for read in row_reads)
    is_shared = any(len(read.dimensions) > rank and read in row_reads for read in reads)
    if not is_shared or outputs & (inputs | stored) or finish & stored or any(map(can_fault, reads)):
        return None
    return {total: terms.substituted(term, given) for total, term in summands.items()}


def _build(rows: Flow, columns: Flow, summands: dict[Term, Term], sharing: Sharing, kernel: KernelOp) -> None:
    turns, extents = Turns(rows, sharing, summands), {0: columns.extents[0]}
    blocks, count = turns.blocks_for(_LEAST_TURNS, (sharing.resident or 1) * target_of(kernel).multiprocessors)
    parts = Parts(rows.reader, list(summands), extents, count, count)
    turns.build_turns(blocks, parts)
    build_rows(parts.combined(columns.stores, extents), Sharing(0, 1, _PARTS_IN_FLIGHT, _THREADS), None, kernel)
