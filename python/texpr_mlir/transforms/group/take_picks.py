"""Take by a reduction the one element of each row that a statement picks from a product, which need not then be stored.

    s(i, v) += x(i, k) * w(v, k)            s(i, v) += x(i, k) * w(v, k)
    u(i, v) = s(i, v) + b(v)          =>    s_picked(i) max= v == t(i) ? s(i, v) : -inf
    y(i) = z(i) - u(i, t(i))                y(i) = z(i) - (s_picked(i) + b(t(i)))

To compute that element again would give it other bits than the rest of the program sees.
"""

from functools import cache

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.expressions import same
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of, tensors_behind
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.native import nests_in
from texpr_mlir.dialect.ops import Edge, Kind, LetOp, Subscript, defining_op
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import statement_in
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.bodies import places_of
from texpr_mlir.transforms.edits.rewriting import before, hoist
from texpr_mlir.transforms.products.regions import may_be_product
from texpr_mlir.transforms.terms.algebra import Form, Source, Term, Terms, below, reads_in
from texpr_mlir.transforms.terms.reading import Reader, can_fault
from texpr_mlir.transforms.terms.writing import Part

_MAX_MAPS = 32


def take_picks(block: ir.Block) -> None:
    statements = [Structured.of(op) for op in nests_in(block) if isinstance(op, GenericOp)]
    products = [s for s in statements if may_be_product(s)] if any(s.gathers for s in statements) else []
    for product in products:
        makers = _makers_from(product)
        for op in dict.fromkeys(a.op for tensor in makers for a in accesses_to(tensor) if a.is_gather):
            _Picker(product, makers, Structured.of(op)).rewrite()


def _is_settled(tensor: ir.Value, first: ir.OpView) -> bool:
    """Whether nothing from `first` on writes it."""
    writes = [access.op for behind in tensors_behind(tensor) for access in accesses_to(behind) if access.writes]
    holders = [statement_in(first.operation.block, op) for op in writes]
    return all(holder is None or holder.is_before_in_block(first) for holder in holders)


def _makers_from(product: Structured) -> dict[ir.Value, Structured]:
    """The product's result and the maps of that, each with its statement. Nothing, unless all are plain temporaries."""
    block, found, pending = product.op.operation.block, dict[ir.Value, Structured](), [product]
    while pending and len(found) <= _MAX_MAPS:
        maker = pending.pop()
        found[maker.output], others = maker, [a for a in accesses_to(maker.output) if a.op != maker.op]
        if not isinstance(defining_op(maker.output), LetOp) or not all(
            isinstance(a.op, GenericOp)
            and (a.buffer, a.op.operation.block) == (maker.output, block)
            and a.writes == a.op.is_before_in_block(maker.op)
            for a in others
        ):
            return {}
        readers = [Structured.of(a.op) for a in others if not a.writes and not a.is_gather]
        pending += [reader for reader in readers if not reader.reduced and reader.output not in found]
    is_plain = all(
        not (maker.reads_output or maker.gathers)
        and all(map_ == maker.maps[-1] if x in found else _is_settled(x, maker.op) for x, map_ in places_of(maker)[:-1])
        for maker in found.values()
        if maker is not product
    )
    return found if is_plain and not pending else {}


class _Picker:
    def __init__(self, product: Structured, makers: dict[ir.Value, Structured], statement: Structured):
        self._product, self._makers, self._statement = product, makers, statement
        self._reader, self._extents = Reader(Terms()), extents_of(product.output)
        self._terms = self._reader.terms

    def rewrite(self) -> None:
        old, terms = self._statement, self._terms
        if old.rank >= len(self._extents) or (old.reduced and old.combination is None):
            return
        combiner, result = old.combination if old.reduced and old.combination else (None, old.yielded)
        with before(old.op):
            body = self._reader.body(old, result, list(map(terms.index, range(old.rank))))
            if all(map(self._is_pick, picks := [read for read in reads_in([body]) if read.root in self._makers])):
                body = terms.substituted(body, {pick: self._value_of(pick) for pick in picks})
                self._whole(old.extents).assign((old.output, old.maps[-1]), body, combiner, old.reduced)
                old.op.erase()

    def _whole(self, extents: list[Index]) -> Part:
        return Part(self._terms, {dimension: Subscript(0, extent) for dimension, extent in enumerate(extents)}, {})

    def _kept(self, read: Term) -> dict[int, int]:
        """For each dimension of the statement that runs along a whole axis, the first such axis."""
        own, kept = self._statement.extents, dict[int, int]()
        for axis, (index, extent) in enumerate(zip(read.indices, self._extents, strict=True)):
            if index.kind is Form.INDEX and same(own[index.detail], extent):
                kept.setdefault(index.detail, axis)
        return kept

    def _is_pick(self, read: Term) -> bool:
        """If so, what its subscripts need is moved before the product."""
        sources, first = reads_in(read.indices), self._product.op
        values = [term.detail for term in below(read.indices) if term.kind is Form.VALUE]
        return (
            Edge.PAD not in read.detail.edges
            and (not can_fault(read) or any(source.indices for source in sources))
            and bool(kept := self._kept(read))
            and all(index.dimensions <= kept.keys() for index in read.indices)
            and all(_is_settled(source.root, first) and not can_fault(source) for source in sources)
            and hoist([*values, *(source.detail.buffer for source in sources)], first)
        )

    def _value_of(self, read: Term) -> Term:
        terms, kept = self._terms, self._kept(read)
        with read.origin:
            picked = self._reader.element(self._reduced(read, kept), [read.indices[axis] for axis in kept.values()])

        @cache
        def element(tensor: ir.Value) -> Term:
            if (maker := self._makers[tensor]) is self._product:
                return picked
            point = [read.indices[maker.maps[-1].index(dimension)] for dimension in range(maker.rank)]

            def operand(position: int) -> Term:
                source, own = maker.operands[position], [point[dimension] for dimension in maker.maps[position]]
                if source in self._makers:
                    return element(source)
                return terms.read(Source(source, (Edge.PAD,) * len(own)), own)

            return self._reader.body(maker, maker.yielded, point, operand)

        with read.origin:
            value = self._checked(read, element(read.root)) if can_fault(read) else element(read.root)
        return terms.apply(Kind.SELECT, read.condition, value, terms.constant(0, read.type))

    def _checked(self, read: Term, value: Term) -> Term:
        """A bad index is still reported, by reading again outside the tensor that it came from."""
        terms, source = self._terms, next(source for source in reads_in(read.indices) if source.indices)
        inside = terms.all_of(map(terms.is_inside, read.indices, self._extents))
        place = [terms.apply(Kind.SELECT, inside, terms.constant(0), terms.constant(-1))] * len(source.indices)
        when = terms.all_of([read.condition, terms.apply(Kind.NOT, inside)])
        bad = terms.read(Source(source.detail.buffer, (Edge.CHECK,) * len(place)), place, None, when)
        return terms.apply(Kind.SELECT, inside, value, terms.apply(Kind.CAST, bad, result=value.type))

    def _reduced(self, read: Term, kept: dict[int, int]) -> ir.Value:
        terms, result, axes = self._terms, self._product.output, tuple(kept.values())
        renamed = {terms.index(dimension): terms.index(axis) for dimension, axis in kept.items()}
        point, over = list(map(terms.index, range(len(self._extents)))), set(range(len(self._extents))) - {*axes}
        tests = [terms.apply(Kind.EQ, point[n], terms.substituted(read.indices[n], renamed)) for n in sorted(over)]
        lowest, nests = terms.identity(Kind.MAX, result.type.element_type), nests_in(self._product.op.operation.block)
        term = terms.apply(Kind.SELECT, terms.all_of(tests), self._reader.element(result, point), lowest)
        with ir.InsertionPoint(nests[nests.index(self._product.op) + 1]):
            picked = build.let([self._extents[axis] for axis in axes], lowest.type, f"{buffer_name(result)}_picked")
            self._whole(self._extents).assign((picked, axes), lowest)
            self._whole(self._extents).assign((picked, axes), term, Kind.MAX, sorted(over))
        return picked
