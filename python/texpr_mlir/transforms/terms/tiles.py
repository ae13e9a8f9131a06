"""Cut a flow's domain into tiles, the last of which may overhang it."""

from collections.abc import Collection, Mapping, Sequence

from mlir import ir

from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.ops import Edge, Kind, ParOp, Scope, Subscript
from texpr_mlir.dialect.signature import strides_of
from texpr_mlir.transforms.edits.guards import Guard
from texpr_mlir.transforms.terms.algebra import Form, Source, Term, below, reads_in
from texpr_mlir.transforms.terms.reading import Flow, Store, can_fault

THREADS = 256
NARROW = 2**30  # Up to this, counts take 32 bits, and leave room for the last block's spare threads and for offsets.


def require_narrow(guard: Guard, flow: Flow, lengths: Mapping[int, int]) -> None:
    """Ask for sizes at which a thread finds its tile with 32-bit arithmetic."""
    for extent in flow.extents if len(flow.extents) > 1 else ():
        guard.at_most(extent, NARROW)
    guard.at_most(indices.product(indices.cdiv(n, lengths.get(d, 1)) for d, n in enumerate(flow.extents)), NARROW)


def flattened(flow: Flow) -> Flow:
    """With one dimension, if the flow takes whole tensors element by element. The length of a row then has no say."""
    terms, point = flow.terms, [flow.terms.index(dimension) for dimension in flow.outer]
    found = below(flow.roots, lambda term: term.kind is not Form.READ)
    reads = [term for term in found if term.kind is Form.READ and term.dimensions]

    def is_whole(buffer: ir.Value, subscripts: Sequence[Term]) -> bool:
        fits = buffer == root_of(buffer) and not strides_of(buffer) and list(subscripts) == point
        return fits and all(map(same, extents_of(buffer), flow.extents))

    if len(point) < 2 or any(term.kind is Form.INDEX for term in found) or any(r.condition.dimensions for r in reads):
        return flow
    stores = [(store.target, [point[dimension] for dimension in store.dimensions]) for store in flow.stores]
    accesses = [*((read.detail.buffer, read.indices) for read in reads), *stores]
    if not all(is_whole(*access) for access in accesses):
        return flow
    total = indices.product(flow.extents)
    lines = {buffer: build.alias(buffer, [total]) for buffer in dict.fromkeys(buffer for buffer, _ in accesses)}
    given = {r: terms.read(Source(lines[r.detail.buffer], (Edge.INSIDE,)), point[:1], None, r.condition) for r in reads}
    roots = terms.rewritten(flow.roots, lambda term, _: given.get(term))
    flat = [
        Store(lines[store.target], (0,), root, store.origin) for store, root in zip(flow.stores, roots, strict=True)
    ]
    return Flow(flow.reader, flat, [total], range(1))


def build_tiles(
    flow: Flow, lengths: Mapping[int, int], order: Sequence[int], scope: Scope
) -> tuple[ParOp, dict[int, Subscript]]:
    """A loop over the tiles, with the dimensions in this order, and its tile. One with no length has a single index."""
    counts = {dimension: indices.cdiv(flow.extents[dimension], lengths.get(dimension, 1)) for dimension in order}
    counts = {dimension: count for dimension, count in counts.items() if not indices.is_literal(count, 1)}
    par = build.par(list(counts.values()), [f"i{dimension}" for dimension in counts], scope, THREADS)
    facts, numbers, cuts = Facts(par), dict(zip(counts, par.indices, strict=True)), {}
    with ir.InsertionPoint(par.body):
        for dimension in flow.outer:
            length = lengths.get(dimension)
            edge = Edge.INSIDE if facts.is_multiple(flow.extents[dimension], length or 1) else Edge.PAD
            cuts[dimension] = Subscript(indices.mul(numbers.get(dimension, 0), length or 1), length, edge)
    return par, cuts


def within_domain(
    flow: Flow, cuts: Mapping[int, Subscript], exempt: Collection[ir.Value] = (), *, may_precede: bool = False
) -> Flow:
    """With its reads, but for those of `exempt` tensors, made harmless wherever the tile overhangs."""
    terms, conditions = flow.terms, {}
    for dimension, cut in cuts.items():
        if cut.edge is Edge.PAD:
            index, extent = terms.index(dimension), flow.extents[dimension]
            is_before_end = terms.apply(Kind.LT, index, terms.value(extent))
            conditions[dimension] = terms.is_inside(index, extent) if may_precede else is_before_end
    roots = flow.reader.guarded(flow.roots, conditions, exempt)
    # Reads that overlap, as a stencil's do, share their loads only if they are padded alike.
    reads = [read for read in reads_in(roots) if terms.plain_axes(read) is not None and not can_fault(read)]
    padded = {(read.detail.buffer, axis) for read in reads for axis, e in enumerate(read.detail.edges) if e is Edge.PAD}
    alike = {
        r: flow.reader.padded(r, [(r.detail.buffer, axis) in padded for axis in range(len(r.indices))]) for r in reads
    }
    return flow.with_roots(terms.rewritten(roots, lambda term, _: alike.get(term)))
