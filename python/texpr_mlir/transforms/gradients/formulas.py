"""The tensors of a program that is being differentiated, and the terms that read them.

Every index of every loop and comprehension has a number of its own, so a term means the same wherever it stands.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from mlir import ir

from texpr_mlir.analysis.expressions import Apply, Dimension
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError
from texpr_mlir.dialect.gradients import POSING
from texpr_mlir.dialect.indices import TESTS
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.dialect.types import DYNAMIC, dtype_of, scalar_type
from texpr_mlir.transforms.terms.algebra import Form, Source, Term, Terms, below, reads_in


@dataclass(eq=False)
class Tensor:
    name: str
    element: ir.Type
    extents: tuple[Term, ...]
    axes: tuple[int, ...]  # An index for each dimension.
    window: Term | None = None  # For a slice: the read of its base at its first element,
    spanned: tuple[bool, ...] = ()  # and which dimensions of the base it keeps.
    attributes: Mapping[str, ir.Attribute] = field(default_factory=dict)
    is_value: bool = False  # A scalar that is set once, and needs no memory.
    refusal: CompileError | None = None  # Why it cannot exist, if it turns out to be needed.

    @property
    def type(self) -> ir.Type:
        return ir.MemRefType.get([DYNAMIC if e.number is None else e.number for e in self.extents], self.element)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.element)

    @property
    def root(self) -> "Tensor":
        return self if self.window is None else tensor_of(self.window).root


@dataclass(frozen=True)
class Range:
    index: int
    lower: Term
    upper: Term
    most: Term | None = field(default=None, compare=False)  # A size that bounds its length, if its ends show none.

    @property
    def dimensions(self) -> frozenset[int]:
        return self.lower.dimensions | self.upper.dimensions

    @property
    def has_data(self) -> bool:
        return self.lower.has_data or self.upper.has_data


def indices_of(ranges: Iterable[Range]) -> set[int]:
    return {range_.index for range_ in ranges}


def tensor_of(read: Term) -> Tensor:
    return read.detail.buffer


def is_posing(term: Term) -> bool:
    return term.kind is Form.CALL and isinstance(term.detail, str)


def working(type_: ir.Type) -> ir.Type:
    """The type in which the gradients of a float add up."""
    return scalar_type(DType.F64 if dtype_of(type_) is DType.F64 else DType.F32)


def uncast(term: Term) -> Term:
    """Without its conversions between floats."""
    while term.kind is Kind.CAST and term.dtype.is_float and term.operands[0].dtype.is_float:
        term = term.operands[0]
    return term


def certain_reads(root: Term) -> list[Term]:
    """Those that are made whichever way the conditions go."""
    found: dict[Term, frozenset[Term]] = {}
    for term in below([root], lambda term: term.has_data):
        parts = [found[operand] for operand in term.operands] if term.has_data else []
        parts = [parts[0], parts[1] & parts[2]] if parts and term.kind is Kind.SELECT else parts
        found[term] = frozenset([term] if term.kind is Form.READ else ()).union(*parts)
    return [term for term in found if term in found[root]]


def tensors_in(term: Term) -> list[Tensor]:
    return list(dict.fromkeys(map(tensor_of, reads_in([term]))))


def compared_in(terms: Iterable[Term]) -> list[tuple[set[Tensor], set[Tensor]]]:
    """What the two sides of each comparison of floats read, both ways round."""
    tests = [term for term in below(terms) if term.kind in TESTS and term.operands[0].dtype.is_float]
    sides = [[set(tensors_in(side)) for side in test.operands] for test in tests]
    return [pair for one, other in sides for pair in ((one, other), (other, one))]


class Formulas(Terms):
    """A `select` evaluates only the side that it needs."""

    def __init__(self) -> None:
        super().__init__()
        self.labels: list[str] = []

    def new_index(self, label: str) -> int:
        self.labels.append(label)
        return len(self.labels) - 1

    def tensor(
        self, name: str, element: ir.Type, extents: Sequence[Term], labels: Sequence[str] = (), **rest: Any
    ) -> Tensor:
        labels = labels or ["ijkl"[n] if len(extents) <= 4 else f"i{n}" for n in range(len(extents))]
        return Tensor(name, element, tuple(extents), tuple(map(self.new_index, labels)), **rest)

    def shaped_as(self, model: Tensor, name: str, element: ir.Type | None = None) -> Tensor:
        return Tensor(name, element or model.element, model.extents, model.axes)

    def ranges_of(self, tensor: Tensor) -> tuple[Range, ...]:
        return tuple(Range(axis, self.constant(0), n) for axis, n in zip(tensor.axes, tensor.extents, strict=True))

    def element(
        self, tensor: Tensor, at: Sequence[Term] | None = None, edges: Sequence[Edge] = (), pad: Term | None = None
    ) -> Term:
        """By default, at the tensor's own indices."""
        at = list(map(self.index, tensor.axes)) if at is None else at
        return self.read(Source(tensor, tuple(edges) or (Edge.INSIDE,) * len(at)), at, pad)

    def redirected(self, read: Term, tensor: Tensor) -> Term:
        """The same element of another tensor."""
        pad = read.pad if read.type == tensor.element else None
        return self.element(tensor, read.indices, read.detail.edges, pad)

    def in_base(self, read: Term) -> Term:
        """A read of a slice, as one of its base."""
        slice_ = tensor_of(read)
        assert slice_.window is not None
        within, at, edges = iter(zip(read.indices, read.detail.edges, strict=True)), [], []
        for start, edge, is_spanned in zip(
            slice_.window.indices, slice_.window.detail.edges, slice_.spanned, strict=True
        ):
            index, own = next(within) if is_spanned else (self.constant(0), Edge.INSIDE)
            at.append(self.apply(Kind.ADD, start, index) if start.number != 0 else index)
            edges.append(edge or own)
        return self.element(tensor_of(slice_.window), at, edges, slice_.window.pad)

    def in_root(self, read: Term) -> Term:
        return read if tensor_of(read).window is None else self.in_root(self.in_base(read))

    def with_reads(self, root: Term, change: Callable[[Term], Term | None]) -> Term:
        """`change` takes each read, after those in its subscripts, and gives what stands for it, or None."""

        def changed(term: Term, operands: list[Term]) -> Term | None:
            return change(self.like(term, operands)) if term.kind is Form.READ else None

        return self.rewritten([root], changed, lambda term: term.has_data)[0]

    def padded(self, root: Term) -> Term:
        """The same where its reads are inside their tensors, and safe to evaluate anywhere."""
        return self.with_reads(
            root, lambda read: self.element(tensor_of(read), read.indices, [Edge.PAD] * len(read.indices), read.pad)
        )

    def at(self, term: Term, places: Mapping[int, Term]) -> Term:
        """With these in place of some indices."""

        def placed(own: Term, operands: list[Term]) -> Term | None:
            if own.kind is Form.INDEX:
                return places[own.detail]
            if own.kind is Form.READ:
                return self.like(own, [*map(self.tidied, operands[:-2]), *operands[-2:]])
            return None

        return self.rewritten([term], placed, lambda own: not own.dimensions.isdisjoint(places))[0]

    def element_of(self, value: Term, tensor: Tensor, at: Sequence[Term]) -> Term:
        """`value` is in terms of the tensor's own indices."""
        return self.at(value, dict(zip(tensor.axes, at, strict=True)))

    # Indices.

    def from_poly(self, poly: Poly) -> Term:
        def atom_term(atom: Any) -> Term:
            if isinstance(atom, Apply):
                return self.apply(atom.kind, self.from_poly(atom.left), self.from_poly(atom.right))
            if isinstance(atom, Dimension):
                return self.index(atom.number)
            return atom if isinstance(atom, Term) else self.value(atom)

        total: Term | None = None
        for monomial, factor in sorted(poly.terms.items(), key=lambda item: (item[1] < 0, not item[0])):
            atoms = sorted((atom_term(atom) for atom, power in monomial for _ in range(power)), key=self._serial)
            size = factor if total is None else abs(factor)
            term = reduce(self.times, [*atoms, self.constant(size)])
            total = term if total is None else self.apply(Kind.SUB if factor < 0 else Kind.ADD, total, term)
        return total or self.constant(0)

    def _serial(self, term: Term) -> tuple[Any, ...]:
        """An order that is the same in every build."""
        number = term.detail.arg_number if isinstance(term.detail, ir.BlockArgument) else term.number
        return (-max(term.dimensions, default=-1), str(term.kind), number or 0, *map(self._serial, term.operands))

    def tidied(self, index: Term) -> Term:
        return self.from_poly(self.poly(index)) if index.operands else index

    def same(self, one: Term, other: Term) -> bool:
        return self.poly(one) == self.poly(other)

    def length(self, range_: Range) -> Term:
        """It may be negative."""
        return range_.upper if range_.lower.number == 0 else self.tidied(self.minus(range_.upper, range_.lower))

    def is_never_negative(self, index: Term) -> bool:
        if index.kind in (Kind.ADD, Kind.MUL, Kind.DIV, Kind.CDIV, Kind.MIN, Kind.MAX):
            return (any if index.kind is Kind.MAX else all)(map(self.is_never_negative, index.operands))
        return index.kind is Form.VALUE or (index.number is not None and index.number >= 0)

    def clamped(self, index: Term) -> Term:
        return index if self.is_never_negative(index) else self.apply(Kind.MAX, index, self.constant(0))

    # Arithmetic.

    def posing(self, value: Term, model: Term) -> Term:
        return self._make(Form.CALL, value.type, [value, model], POSING)

    def cast(self, term: Term, type_: ir.Type) -> Term:
        dtype, source = dtype_of(type_), term.operands[0] if term.kind is Kind.CAST else None
        if term.number in (0, 1, -1) and dtype.is_float and dtype.bits >= 16:
            return self.constant(term.number, type_)
        if source is not None and source.dtype.is_float and term.dtype.is_float and source.dtype.bits < term.dtype.bits:
            return self.cast(source, type_) if dtype.is_float else self.apply(Kind.CAST, term, result=type_)
        return self.apply(Kind.CAST, term, result=type_)

    def widened(self, term: Term) -> Term:
        return self.cast(term, working(term.type))

    def plus(self, one: Term, other: Term) -> Term:
        if other.kind is Kind.NEG:
            return self.minus(one, other.operands[0])
        return other if one.number == 0 else one if other.number == 0 else self.apply(Kind.ADD, one, other)

    def minus(self, one: Term, other: Term) -> Term:
        return (
            self.negated(other) if one.number == 0 else one if other.number == 0 else self.apply(Kind.SUB, one, other)
        )

    def negated(self, term: Term) -> Term:
        if term.number is not None:
            return self.constant(-term.number or 0, term.type)
        return term.operands[0] if term.kind is Kind.NEG else self.apply(Kind.NEG, term)

    def times(self, one: Term, other: Term) -> Term:
        for factor, rest in ((one, other), (other, one)):
            if factor.number in (1, -1):
                return rest if factor.number == 1 else self.negated(rest)
        return self.apply(Kind.MUL, one, other)

    def over(self, one: Term, other: Term) -> Term:
        return one if other.number == 1 else self.apply(Kind.DIV, one, other)

    def sum_of(self, terms: Iterable[Term], type_: ir.Type) -> Term:
        multiples = [self.times(self.constant(count, type_), term) for term, count in Counter(terms).items()]
        return reduce(self.plus, multiples, self.constant(0, type_))

    def both(self, conditions: Sequence[Term]) -> Term:
        """Each is evaluated only where those before it hold."""

        def join(first: Term, second: Term) -> Term:
            if second.has_data:
                return self.apply(Kind.SELECT, first, second, self.truth(False))
            return self.apply(Kind.AND, first, second)

        return reduce(join, dict.fromkeys(conditions), self.truth())

    def where(self, conditions: Sequence[Term], term: Term) -> Term:
        """0 where they do not hold."""
        zero = self.constant(0, term.type)
        if len(conditions) == 1 and conditions[0].kind is Kind.NOT:
            return self.apply(Kind.SELECT, conditions[0].operands[0], zero, term)
        return self.apply(Kind.SELECT, self.both(conditions), term, zero)

    def inside(self, read: Term) -> list[Term]:
        """The conditions under which a padded access is inside its tensor."""
        axes = zip(read.indices, tensor_of(read).extents, read.detail.edges, strict=True)
        tests = [
            self.apply(kind, index, bound)
            for index, extent, edge in axes
            if edge is Edge.PAD
            for kind, bound in ((Kind.GE, self.constant(0)), (Kind.LT, extent))
        ]
        return [test for test in tests if test.number != 1]
