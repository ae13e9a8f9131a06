"""A region: some statements as one graph of terms, with common numbers for their dimensions."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import linalg

from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import root_of, windows_over
from texpr_mlir.dialect.ops import Edge, KernelOp, Subscript
from texpr_mlir.dialect.structured import Map, Structured
from texpr_mlir.dialect.types import Index, dtype_of
from texpr_mlir.transforms.terms.algebra import Form, Source, Term, Terms, totals_in
from texpr_mlir.transforms.terms.reading import Reader, Step, Store, stores_of
from texpr_mlir.transforms.terms.writing import Part


class Unfit(Exception):
    """Why some statements cannot be one kernel of tiles. No reason is given where none would help."""


@dataclass(frozen=True, eq=False)
class Region(Step):
    op: ir.OpView  # Where it stands, and whose marks it has.
    facts: Facts
    extents: Mapping[int, Index]
    zero_tails: Mapping[ir.Value, Index] = field(default_factory=dict)  # Tensors whose rows have zeros from there on.

    def rewritten(self, change: Callable[[Term, list[Term]], Term | None]) -> "Region":
        return self.with_roots(self.terms.rewritten(self.roots, change))

    def substituted(self, given: Mapping[Term, Term]) -> "Region":
        return self.rewritten(lambda term, _: given.get(term))

    def name_of(self, term: Term) -> str:
        return self.terms.names.get(term, "a reduction")

    def temporary(self, term: Term, dimensions: Sequence[int], name: str) -> tuple[Store, Term]:
        """A new tensor for a term, at the insertion point: the store that fills it, and the read that then gives it."""
        with term.origin:
            tensor = build.let([self.extents[dimension] for dimension in dimensions], term.type, name)
            return Store(tensor, tuple(dimensions), term, term.origin), self.element(tensor, dimensions)

    def element(self, buffer: ir.Value, dimensions: Sequence[int]) -> Term:
        source = Source(buffer, (Edge.INSIDE,) * len(dimensions))
        return self.terms.read(source, list(map(self.terms.index, dimensions)))


class Labels:
    """Dimensions have the same label if they index the same axis of a tensor that the statements write.

    So do those of products of one shape, where nothing is against it, and they then share their loops. A total of a
    product's operand shares them too.
    """

    def __init__(self, statements: Sequence[Structured]):
        ends = list(itertools.accumulate(statement.rank for statement in statements))
        self.of = [list(range(end - statement.rank, end)) for statement, end in zip(statements, ends, strict=True)]
        written, first_use = {statement.output for statement in statements}, dict[ir.Value, tuple[int, Sequence[int]]]()
        for number, statement in enumerate(statements):
            for operand, map_ in zip(statement.operands, statement.maps, strict=True):
                if operand in written:
                    self.of = self._tied(*first_use.setdefault(operand, (number, map_)), number, map_)
        products = [(n, s, s.extents) for n, s in enumerate(statements) if may_be_product(s)]
        for (one, a, extents), (other, b, others) in itertools.combinations(products, 2):
            if a.maps[-1] == b.maps[-1] and a.rank == b.rank and all(map(same, extents, others)):
                tied = self._tied(one, range(a.rank), other, range(a.rank))
                self.of = tied if _are_distinct(tied) and a.output not in b.inputs else self.of
        for (one, product, _), (other, total) in itertools.product(products, enumerate(statements)):
            if (places := shared_operand(product, total)) is not None:
                self.of = self._tied(one, places[0], other, places[1])
        self.extents: dict[int, Index] = {}
        self.is_consistent = _are_distinct(self.of)
        for statement, labels in zip(statements, self.of, strict=True):
            for label, extent in zip(labels, statement.extents, strict=True):
                self.is_consistent &= same(self.extents.setdefault(label, extent), extent)

    def _tied(self, one: int, dimensions: Sequence[int], other: int, others: Sequence[int]) -> list[list[int]]:
        labels = self.of
        for a, b in zip(dimensions, others, strict=True):
            kept, dropped = sorted((labels[one][a], labels[other][b]))
            labels = [[kept if label == dropped else label for label in own] for own in labels]
        return labels


def may_be_product(statement: Structured) -> bool:
    """A quick test, before there are terms to classify. Weights that are unpacked from bytes may have one row."""
    reads_bytes = any(dtype_of(read.result.type).size_bytes == 1 for read in statement.gathers)
    if not statement.reduced or statement.combination is None or len(statement.parallel) + reads_bytes < 2:
        return False
    deep = [set(map_) for map_ in statement.maps if set(map_) & set(statement.reduced)]
    is_shared = bool(statement.gathers) or any(not map_.issuperset(statement.parallel) for map_ in deep)
    uses_indices = any(isinstance(op, linalg.IndexOp) for op in statement.body)
    return is_shared and len(statement.inputs) + len(statement.gathers) + uses_indices > 1


def shared_operand(product: Structured, total: Structured) -> tuple[Map, Map] | None:
    """If a total takes nothing but an operand of a product, and along its depth: where each of them reads that."""
    if not total.reduced or total.gathers or len(set(zip(total.inputs, total.maps, strict=False))) != 1:
        return None
    places = zip(product.inputs, product.maps, strict=False)
    own, other = total.maps[0], next((map_ for operand, map_ in places if operand == total.inputs[0]), ())
    is_alike = [d in total.reduced for d in own] == [d in product.reduced for d in other]
    return (other, own) if is_alike and 0 < len(total.parallel) < len(product.parallel) else None


def _are_distinct(labels: list[list[int]]) -> bool:
    return all(len(set(own)) == len(own) for own in labels)


def read_region(statements: Sequence[Structured], private: Collection[ir.Value], op: ir.OpView) -> Region:
    """Raises `Unfit`. Nothing else reads the `private` tensors."""
    labels, reader = Labels(statements), Reader(Terms(), looks_through=False)
    if not labels.is_consistent:
        raise Unfit("its statements do not index their results alike")
    if any(statement.reduced and statement.combination is None for statement in statements):
        raise Unfit("a reduction must take its terms in order")
    return Region(reader, stores_of(statements, labels.of, reader, private), op, Facts(op), labels.extents)


def safely(terms: Terms, read: Term) -> Term:
    """For use outside a loop that may be empty, where nothing has been proved of it. It builds windows."""

    def padded(edge: Edge) -> Edge:
        return Edge.PAD if edge is Edge.INSIDE else edge

    buffer = root_of(read.detail.buffer)
    if buffer == read.detail.buffer and all(index.kind is Form.INDEX for index in read.indices):
        return read
    for view in windows_over(read.detail.buffer)[::-1]:
        buffer = build.window(buffer, [Subscript(s.start, s.extent, padded(s.edge)) for s in view.subscripts], view.pad)
    return terms.read(Source(buffer, tuple(map(padded, read.detail.edges))), read.indices, read.pad, read.condition)


def write_statements(terms: Terms, extents: Mapping[int, Index], stores: Sequence[Store]) -> None:
    """On whole tensors, at the insertion point."""
    part = Part(terms, {dimension: Subscript(0, extent) for dimension, extent in extents.items()}, {})
    for total in totals_in(store.term for store in stores):
        buffer = part.hold(total, value=terms.identity(total.detail.combiner, total.type))
        part.accumulate(total, buffer, total.operands[0])
    for store in stores[:-1]:  # It may read what another store overwrites.
        part.hold(store.term)
    for store in stores[::-1]:
        part.store(store)


def write_kernel(terms: Terms, extents: Mapping[int, Index], stores: Sequence[Store]) -> None:
    """For stores of one domain, whose dimensions have the first numbers."""
    with stores[0].origin, ir.InsertionPoint(build.with_body(KernelOp()).body):
        write_statements(terms, extents, stores)
