"""Turn statements into terms."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.expressions import poly_of, same
from texpr_mlir.analysis.liveness import is_always_written
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import edges_over, root_of, windows_over
from texpr_mlir.dialect.describe import name_of
from texpr_mlir.dialect.hints import Origin
from texpr_mlir.dialect.ops import Edge, ElemwiseOp, KernelOp, Kind, LetOp, ViewOp, defining_op, literal_of
from texpr_mlir.dialect.structured import IndexOp, Map, Structured, structured_in
from texpr_mlir.dialect.traverse import blocks_of, is_pure, nested
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.terms.algebra import Form, Source, Term, Terms, totals_in


def can_fault(read: Term) -> bool:
    return Edge.CHECK in (*read.detail.edges, *edges_over(read.detail.buffer))


def read_behind(terms: Terms, view: ViewOp, subscripts: Sequence[Term]) -> Term:
    """An element of a window, as one of the buffer behind it."""
    within, starts = iter(subscripts), [terms.value(s.start) for s in view.subscripts]
    moved = [
        start if s.extent is None else terms.apply(Kind.ADD, next(within), start)
        for s, start in zip(view.subscripts, starts, strict=True)
    ]
    with view.location:
        source = Source(view.base, tuple(s.edge for s in view.subscripts))
        return terms.read(source, moved, view.pad and terms.value(view.pad))


class Reader:
    def __init__(self, terms: Terms, *, looks_through: bool = True):
        self.terms, self._looks_through = terms, looks_through
        self._may_pass: dict[ir.Value, bool] = {}

    def element(self, operand: ir.Value, subscripts: Sequence[Term]) -> Term:
        """A read of an element that is inside an operand.

        If the reader `looks_through` windows, it goes to the memory behind one where that is safe, so that the reads of
        neighbouring windows are seen to overlap.
        """
        terms, view = self.terms, defining_op(operand)
        if not isinstance(view, ViewOp) or not self._looks_through or not self._may_overreach(view.base):
            return terms.read(Source(operand, (Edge.INSIDE,) * len(subscripts)), subscripts)
        return read_behind(terms, view, subscripts)

    def keep_windows(self, roots: Iterable[ir.Value]) -> None:
        """Beside a window onto one of these, other threads may be writing."""
        self._may_pass.update(dict.fromkeys(roots, False))

    def _may_overreach(self, base: ir.Value) -> bool:
        if base not in self._may_pass:
            self._may_pass[base] = base == root_of(base) and is_always_written(base)
        return self._may_pass[base]

    def body(
        self,
        statement: Structured,
        result: ir.Value,
        point: Sequence[Term],
        operand: Callable[[int], Term] | None = None,
    ) -> Term:
        """A value of a statement's body. `operand` gives the element of each; by default it is read."""
        terms, known = self.terms, dict[ir.Value, Term]()
        positions = {argument: position for position, argument in enumerate(statement.body.arguments)}

        def at(value: ir.Value) -> Term:
            if value in known:
                return known[value]
            if (position := positions.get(value)) is None:
                return terms.value(value)
            own = [point[dimension] for dimension in statement.maps[position]]
            return operand(position) if operand else self.element(statement.operands[position], own)

        def enter(block: ir.Block, condition: Term) -> list[Term]:
            *ops, terminator = block
            for op in ops:
                with op.location:
                    known.update(zip(op.results, results_of(op, condition), strict=True))
            return [at(value) for value in terminator.operands] if block != statement.body else []

        def results_of(op: ir.OpView, condition: Term) -> list[Term]:
            if isinstance(op, scf.IfOp):
                test = at(op.operands[0])
                conditions = [terms.all_of([condition, holds]) for holds in (test, terms.apply(Kind.NOT, test))]
                return [
                    _chosen(terms, test, *pair) for pair in zip(*map(enter, blocks_of(op), conditions), strict=True)
                ]
            if isinstance(op, IndexOp):
                return [point[op.dim.value]]
            if isinstance(op, ViewOp):
                subscripts = [terms.value(s.start) if isinstance(s.start, int) else at(s.start) for s in op.subscripts]
                source = Source(op.base, tuple(s.edge for s in op.subscripts))
                return [terms.read(source, subscripts, op.pad and at(op.pad), condition)]
            if isinstance(op, ElemwiseOp):
                return [terms.apply(op.kind, *map(at, op.operands), result=op.result.type)]
            assert is_pure(op)
            return [at(op.result) if literal_of(op.result) is not None else terms.call(op, list(map(at, op.operands)))]

        used = _used_by(result, statement)
        with statement.origin:
            for op in [op for op in statement.body if op in used]:
                with op.location:
                    known.update(zip(op.results, results_of(op, terms.truth()), strict=True))
            return at(result)

    def guarded(
        self, roots: Sequence[Term], conditions: Mapping[int, Term] | Term, exempt: Collection[ir.Value] = ()
    ) -> list[Term]:
        """The same values where the conditions hold, and some value, with no fault or stray read, where they do not.

        The conditions are given for each dimension, or as one for all.
        """

        def of(term: Term) -> list[Term]:
            if isinstance(conditions, Term):
                return [conditions]
            return [conditions[dimension] for dimension in sorted(term.dimensions.intersection(conditions))]

        def guard(read: Term, operands: list[Term]) -> Term | None:
            if read.kind is not Form.READ or not of(read) or read.root in exempt:
                return None
            if self.terms.plain_axes(read) is not None and not can_fault(read):
                return self.padded(read, [bool(of(index)) for index in read.indices])
            *subscripts, pad, condition = operands
            return self.terms.read(read.detail, subscripts, pad, self.terms.all_of([*of(read), condition]))

        return self.terms.rewritten(roots, guard)

    def padded(self, read: Term, axes: Sequence[bool]) -> Term:
        edges = (Edge.PAD if may_leave else edge for edge, may_leave in zip(read.detail.edges, axes, strict=True))
        return self.terms.read(Source(read.detail.buffer, tuple(edges)), read.indices, read.pad, read.condition)


def _used_by(result: ir.Value, statement: Structured) -> set[ir.OpView]:
    """The ops of the body that a value needs."""
    needed, used = {result}, set()
    for op in reversed(list(statement.body)):
        if not needed.isdisjoint(op.results):
            used.add(op)
            needed.update(operand for inner in nested(op) for operand in inner.operands)
    return used


def _chosen(terms: Terms, test: Term, if_true: Term, if_false: Term) -> Term:
    if if_false.is_zero and if_true.kind is Form.READ and if_true.condition is test:
        return if_true
    return terms.apply(Kind.SELECT, test, if_true, if_false)


@dataclass(frozen=True, eq=False)
class Store:
    """What a kernel leaves in one tensor, or in one window of it."""

    target: ir.Value
    dimensions: Map
    term: Term
    origin: Origin


@dataclass(frozen=True, eq=False)
class Step:
    """Everything that some statements store, in terms of memory as it was before."""

    reader: Reader
    stores: Sequence[Store]

    @property
    def terms(self) -> Terms:
        return self.reader.terms

    @property
    def roots(self) -> list[Term]:
        return [store.term for store in self.stores]

    def with_roots(self, roots: Sequence[Term]) -> Self:
        return replace(self, stores=[replace(s, term=root) for s, root in zip(self.stores, roots, strict=True)])


@dataclass(frozen=True, eq=False)
class Flow(Step):
    """A kernel as one step.

    The outer dimensions come first. Every reduction of the kernel is over all the others, which are the inner ones.
    """

    extents: list[Index]
    outer: range

    @property
    def inner(self) -> range:
        return range(len(self.outer), len(self.extents))

    def totals(self) -> list[Term]:
        return totals_in(self.roots)


def flow_of(kernel: KernelOp, reader: Reader | None = None) -> Flow | None:
    """None if some reduction must keep its order, or the reductions have different ranges."""
    reader, statements = reader or Reader(Terms()), structured_in(kernel)
    outer = range(min(len(statement.parallel) for statement in statements))
    orders = [[*statement.parallel, *statement.reduced] for statement in statements]
    domains = [[statement.extents[d] for d in order] for statement, order in zip(statements, orders, strict=True)]
    extents = max(domains, key=len)
    for statement, domain in zip(statements, domains, strict=True):
        is_whole = len(domain) == len(extents) and all(map(same, domain, extents))
        if (len(domain) > len(outer) and not is_whole) or (statement.reduced and statement.combination is None):
            return None
    numbers = [[order.index(dimension) for dimension in range(len(order))] for order in orders]
    own = [op.result for op in kernel.body if isinstance(op, LetOp)]
    return Flow(reader, stores_of(statements, numbers, reader, own), extents, outer)


def stores_of(
    statements: Sequence[Structured], numbers: Sequence[Sequence[int]], reader: Reader, own: Collection[ir.Value]
) -> list[Store]:
    """What some statements leave in all but their `own` buffers. `numbers` has a common one for each dimension of each.

    What one of them writes, the others must read at the same point.
    """
    written: dict[Hashable, Store] = {}
    reader.keep_windows(root_of(statement.output) for statement in statements)
    for statement, own_numbers in zip(statements, numbers, strict=True):
        with statement.origin:
            _enter(statement, own_numbers, reader, written, own)
    return [store for store in written.values() if store.target not in own]


def _enter(
    statement: Structured,
    numbers: Sequence[int],
    reader: Reader,
    written: dict[Hashable, Store],
    own: Collection[ir.Value],
) -> None:
    terms = reader.terms
    point = list(map(terms.index, numbers))
    elements = [[point[dimension] for dimension in map_] for map_ in statement.maps]
    places = [place_in_root(*pair, terms) for pair in zip(statement.operands, elements, strict=True)]

    def operand(position: int) -> Term:
        if places[position] in written:
            return written[places[position]].term
        if statement.operands[position] in own:  # Nothing has been written to it.
            return terms.constant(0, statement.operands[position].type.element_type)
        return reader.element(statement.operands[position], elements[position])

    if statement.reduced and statement.combination is not None:
        combiner, value = statement.combination
        term = terms.total(
            combiner, reader.body(statement, value, point, operand), map(numbers.__getitem__, statement.reduced)
        )
        if (old := operand(-1)).number != build.identity(combiner, old.dtype):
            term = terms.apply(combiner, old, term)
    else:
        term = reader.body(statement, statement.yielded, point, operand)
    if (name := name_of(root_of(statement.output))) is not None:
        terms.names.setdefault(term, name)
    written[places[-1]] = Store(
        statement.output, tuple(map(numbers.__getitem__, statement.maps[-1])), term, statement.origin
    )


def place_in_root(operand: ir.Value, subscripts: Sequence[Term], terms: Terms) -> tuple[ir.Value, tuple[Poly, ...]]:
    place = [terms.poly(subscript) for subscript in subscripts]
    for view in windows_over(operand):
        within = iter(place)
        place = [poly_of(s.start) + (0 if s.extent is None else next(within)) for s in view.subscripts]
    return root_of(operand), tuple(place)
