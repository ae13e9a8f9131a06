"""Turn terms into statements, each for one part of their domain."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, evaluate, leaves, poly_of, same
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import Edge, Kind, Subscript, ViewOp, source_of
from texpr_mlir.dialect.scopes import pars_here
from texpr_mlir.dialect.structured import IndexOp, Map, Structured, build_structured, guarded_read, spanning
from texpr_mlir.dialect.traverse import clone_all
from texpr_mlir.dialect.types import Index, index_type, is_index
from texpr_mlir.transforms.terms.algebra import Form, Term, Terms, below, reads_in
from texpr_mlir.transforms.terms.reading import Store

_Operand = tuple[ir.Value, Map]  # With the domain's dimension along each axis.
_Tidy = Callable[[Term, Index], Index]


@dataclass(frozen=True)
class Part:
    """A box of the domain: for each dimension a window or one index, whose edge is `pad` if it may overhang.

    `held` has the buffers that hold terms for this box. One with a further, first axis is read at `slot` there.
    """

    terms: Terms
    cuts: Mapping[int, Subscript]
    held: dict[Term, ir.Value]
    slot: Index = 0
    given: Mapping[Term, _Operand] = field(default_factory=dict)  # Like `held`, with axes in any order.
    order: Sequence[int] = ()  # Of the axes of the buffers in `held`, where that is not the order of their numbers.

    def _kept(self, dimensions: Iterable[int]) -> Map:
        return tuple(dimension for dimension in dimensions if self.cuts[dimension].extent is not None)

    def _axes(self, term: Term) -> Map:
        return self._kept(d for d in dict.fromkeys([*self.order, *sorted(term.dimensions)]) if d in term.dimensions)

    def let_for(self, term: Term, slots: int | None = None) -> ir.Value:
        """A new buffer with room for a term, named after it."""
        extents = [*([] if slots is None else [slots]), *(self.cuts[d].extent or 0 for d in self._axes(term))]
        name = self.terms.names.get(term) or (f"{buffer_name(term.root)}_part" if term.kind is Form.READ else "part")
        with term.origin:
            return build.let(extents, term.type, name)

    def _holder(self, term: Term, buffer: ir.Value) -> _Operand:
        axes = self._axes(term)
        if buffer.type.rank > len(axes):
            buffer = build.window(buffer, [self.slot, *(Subscript(0, n) for n in buffer.type.shape[1:])])
        return buffer, axes

    def hold(self, term: Term, buffer: ir.Value | None = None, value: Term | None = None) -> ir.Value:
        """Compute a term, or a `value` that stands for it, into a buffer that later statements read."""
        buffer = buffer or self.let_for(term)
        with term.origin:
            self.assign(self._holder(term, buffer), value or term)
        self.held[term] = buffer
        return buffer

    def store(self, store: Store, value: Term | None = None) -> None:
        with store.origin:
            target = _window(store.target, [self.cuts[dimension] for dimension in store.dimensions])
            self.assign((target, self._kept(store.dimensions)), value or store.term)

    def accumulate(self, total: Term, buffer: ir.Value, value: Term) -> None:
        """Combine the elements of `value` in this box into a total's buffer."""
        with total.origin:
            self.assign(self._holder(total, buffer), value, total.detail.combiner, sorted(total.detail.dimensions))

    def assign(
        self, output: _Operand, term: Term, combiner: Kind | None = None, reduced: Sequence[int] = ()
    ) -> Structured:
        used = below([term], lambda t: t not in self.held and not self._is_window(t))
        inputs = {t: self._operand(t) for t in used if t in self.held or self._is_window(t)}
        kept = output[1] if self.order and combiner is None else sorted(output[1])
        dimensions, unused = [*kept, *self._kept(reduced)], list[_Operand]()
        if missing := set(dimensions).difference(output[1], *(axes for _, axes in inputs.values())):
            # Only an operand can give a dimension its extent.
            axes, tensors = self._kept(sorted(term.dimensions | missing)), [r.root for r in reads_in(used) if r.indices]
            if tensors and not pars_here():
                unused = [(spanning(tensors[0], self.cuts[d].extent or 0), (d,)) for d in sorted(missing)]
            else:
                whole = build.let([self.cuts[d].extent or 0 for d in axes], term.type, "terms")
                self.assign((whole, axes), term)
                used, inputs = [term], {term: (whole, axes)}

        def index_at(dimension: int) -> Index:
            within = IndexOp(dimensions.index(dimension)).result if dimension in dimensions else 0
            return indices.add(within, self.cuts[dimension].start)

        def body(elements: list[ir.Value]) -> ir.Value:
            value = _computed(used, dict(zip(inputs, elements, strict=False)), index_at, self._tidied)
            return build.index(value) if combiner is None else build.elemwise(combiner, elements[-1], value)

        operands = [*inputs.values(), *unused, output]
        maps = [tuple(map(dimensions.index, axes)) for _, axes in operands]
        return build_structured([buffer for buffer, _ in operands], maps, body)

    def scalar(self, term: Term) -> Index:
        """The value, at the box's first point, of a term that depends on no memory."""
        return _computed(below([term]), {}, lambda dimension: self.cuts[dimension].start, self._tidied)

    def index(self, poly: Poly) -> Index:
        """Likewise, for what `Terms.poly` gives."""

        def value_of(leaf: object) -> Index:
            own = (
                self.cuts[leaf.number].start
                if isinstance(leaf, Dimension)
                else self.scalar(leaf)
                if isinstance(leaf, Term)
                else leaf
            )
            return own if isinstance(own, int) else build.cast(own, index_type())

        return evaluate(poly, value_of, indices.apply)

    def _tidied(self, term: Term, index: Index) -> Index:
        """Only a value from outside can cancel, and in the tiler's subscripts none does."""
        return index if self.order or not any(t.kind is Form.VALUE for t in below([term])) else _tidied(index)

    def _is_window(self, term: Term) -> bool:
        return term in self.given or (term.kind is Form.READ and self.terms.plain_axes(term) is not None)

    def _operand(self, term: Term) -> _Operand:
        if term in self.held:
            return self._holder(term, self.held[term])
        if term in self.given:
            return self.given[term]
        axes = self.terms.plain_axes(term) or []
        with term.origin:
            subscripts = [
                Subscript(self._tidied(i, self.scalar(i)), None if axis is None else self.cuts[axis].extent, edge)
                for i, axis, edge in zip(term.indices, axes, term.detail.edges, strict=True)
            ]
            window = _window(term.detail.buffer, subscripts, _pad_of(term, lambda pad: self.scalar(pad)))
        return window, self._kept(axis for axis in axes if axis is not None)


def _tidied(index: Index) -> Index:
    """Without the parts that cancel, such as a tile's origin."""
    poly = poly_of(index)
    if len(found := list(leaves(poly))) > 1 or not all(isinstance(x, Dimension) or is_index(x) for x in found):
        return index
    return evaluate(poly, lambda x: IndexOp(x.number).result if isinstance(x, Dimension) else x, indices.apply)


def _window(buffer: ir.Value, subscripts: list[Subscript], pad: ir.Value | None = None) -> ir.Value:
    def is_whole(subscript: Subscript, extent: Index) -> bool:
        fits = subscript.extent is not None and isinstance(subscript.extent, int) == isinstance(extent, int)
        return fits and same(subscript.start, 0) and same(subscript.extent, extent)

    whole = list(map(is_whole, subscripts, extents_of(buffer)))
    inside = [Subscript(0, s.extent) if fills else s for s, fills in zip(subscripts, whole, strict=True)]
    return (
        buffer if all(whole) else build.window(buffer, inside, pad if any(s.edge is Edge.PAD for s in inside) else None)
    )


def _pad_of(read: Term, value_of: Callable[[Term], Index]) -> ir.Value | None:
    return None if read.pad.is_zero else build.index(value_of(read.pad))


def _computed(used: Sequence[Term], known: dict[Term, Index], index_at: Callable[[int], Index], tidied: _Tidy) -> Index:
    """The last of some terms, each of which comes after its operands."""

    def value_of(term: Term) -> Index:
        if term not in known:
            with term.origin:
                known[term] = _built(term, value_of, index_at, tidied)
        return known[term]

    for term in used[:-1]:
        if term.kind is not Form.CONSTANT:
            value_of(term)
    return value_of(used[-1])


def _built(term: Term, value_of: Callable[[Term], Index], index_at: Callable[[int], Index], tidied: _Tidy) -> Index:
    match term.kind:
        case Form.CONSTANT:
            return term.detail if term.is_index else build.constant(term.detail, term.type)
        case Form.VALUE:
            return term.detail
        case Form.INDEX:
            return index_at(term.detail)
        case Form.CALL:
            operands = [build.index(value_of(operand)) for operand in term.operands]
            return clone_all([term.detail], dict(zip(term.detail.operands, operands, strict=True)))[0].result
        case Form.READ:
            subscripts = [
                Subscript(tidied(i, value_of(i)), edge=e) for i, e in zip(term.indices, term.detail.edges, strict=True)
            ]
            value = build.read(term.detail.buffer, subscripts, _pad_of(term, value_of))
            if term.condition.number == 1:
                return value
            guarded = guarded_read(value_of(term.condition), model := source_of(value, ViewOp), {})
            model.erase()
            return guarded
    assert isinstance(term.kind, Kind), "a total is held before it is used"
    operands = [value_of(operand) for operand in term.operands]
    if term.is_index and term.kind in indices.FOLDS:
        return indices.apply(term.kind, *operands)
    return build.elemwise(term.kind, *operands, result=term.type)


def _widens(term: Term) -> bool:
    return term.kind is Kind.CAST and term.dtype.bits > term.operands[0].dtype.bits and term.operands[0].dtype.bits > 8


def to_hold(roots: Sequence[Term], is_ready: Callable[[Term], bool], must: Callable[[Term], bool]) -> list[Term]:
    """With a statement for each root: the terms that `must` be held, and those that several would compute.

    It does not look into terms that are ready. Indices, widenings and what depends on no memory are computed again.
    """
    order = below(roots, lambda term: not is_ready(term))
    users: dict[Term, set[Term | int]] = {term: set() for term in order}
    for number, root in enumerate(roots):
        users[root].add(number)
    found = []
    for term in reversed(order):
        if is_ready(term):
            continue
        is_held = must(term) or (len(users[term]) > 1 and term.has_data and not term.is_index and not _widens(term))
        found += [term] if is_held else []
        for operand in term.operands:
            users[operand] |= {term} if is_held else users[term]
    return found[::-1]
