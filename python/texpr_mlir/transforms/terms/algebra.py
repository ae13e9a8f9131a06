"""The value of a statement at one point of its loops, as a graph of terms. Equal terms are one object."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

from mlir import ir

from texpr_mlir.analysis.expressions import Dimension, combine, leaves, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import root_of, tensors_behind
from texpr_mlir.dialect.hints import Origin
from texpr_mlir.dialect.ops import Edge, Kind, literal_of
from texpr_mlir.dialect.types import Index, dtype_of, index_type, scalar_type


class Form(Enum):
    """What a term is, if it is no `elemwise`, and what its `detail` then holds."""

    CONSTANT = auto()  # The number.
    VALUE = auto()  # A scalar from outside the statement.
    INDEX = auto()  # The number of a dimension.
    READ = auto()  # A `Source`. The operands are the indices, the pad value, and the condition without which it is 0.
    CALL = auto()  # A pure instruction, as a model to copy.
    VARIABLE = auto()  # Anything that tells it from others. A buffer holds it.
    TOTAL = auto()  # A `Range`. The operand is the term that is combined.
    BASE = (
        auto()
    )  # Whether it is guarded: see `running.py`. The operand is a maximum, of which it is as much as is known.


@dataclass(frozen=True)
class Source:
    buffer: ir.Value
    edges: tuple[Edge, ...]


@dataclass(frozen=True)
class Range:
    combiner: Kind
    dimensions: frozenset[int]


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    kind: Kind | Form
    type: ir.Type
    operands: tuple["Term", ...]
    detail: Any
    dimensions: frozenset[int]  # Along which it varies.
    has_data: bool  # Whether it depends on memory.
    origin: Origin

    @property
    def dtype(self) -> DType:
        return dtype_of(self.type)

    @property
    def number(self) -> int | float | None:
        return self.detail if self.kind is Form.CONSTANT else None

    @property
    def is_zero(self) -> bool:
        """Not -0.0."""
        return repr(self.number) in ("0", "0.0")

    @property
    def is_index(self) -> bool:
        return isinstance(self.type, ir.IndexType)

    # Of a read.

    @property
    def indices(self) -> tuple["Term", ...]:
        return self.operands[:-2]

    @property
    def pad(self) -> "Term":
        return self.operands[-2]

    @property
    def condition(self) -> "Term":
        return self.operands[-1]

    @property
    def root(self) -> ir.Value:
        return root_of(self.detail.buffer)

    def may_read(self, buffer: ir.Value) -> bool:
        """Whether it takes the same tensor, through any windows and aliases."""
        return not set(tensors_behind(self.root)).isdisjoint(tensors_behind(buffer))


def below(roots: Iterable[Term], enters: Callable[[Term], bool] = lambda _: True) -> list[Term]:
    """The roots and the terms that they are made of, each after its operands. It looks only into those it `enters`."""
    order, seen = list[Term](), set[Term]()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        term, is_expanded = stack.pop()
        if is_expanded:
            order.append(term)
        elif term not in seen:
            seen.add(term)
            if term.operands and enters(term):
                stack += [(term, True), *[(operand, False) for operand in reversed(term.operands)]]
            else:
                order.append(term)
    return order


def factors_of(root: Term, splits: Callable[[Term], bool]) -> list[tuple[Kind, Term]]:
    """What a term multiplies and divides by. A product that comes again stays whole, so repeated squares are cheap."""
    found, seen, stack = list[tuple[Kind, Term]](), set[Term](), [(Kind.MUL, root)]
    while stack:
        kind, term = stack.pop()
        if term in seen or not splits(term):
            found.append((kind, term))
            continue
        seen.add(term)
        second = kind if term.kind is Kind.MUL else Kind.DIV if kind is Kind.MUL else Kind.MUL
        stack += [(second, term.operands[1]), (kind, term.operands[0])]
    return found


def dimensions_in(poly: Poly) -> set[int]:
    """Those along which what `Terms.poly` gives varies."""
    return {d for x in leaves(poly) for d in ([x.number] if isinstance(x, Dimension) else getattr(x, "dimensions", ()))}


def conjuncts(condition: Term) -> list[Term]:
    return [term for term in below([condition], lambda term: term.kind is Kind.AND) if term.kind is not Kind.AND]


def totals_in(roots: Iterable[Term]) -> list[Term]:
    return [term for term in below(roots) if term.kind is Form.TOTAL]


def reads_in(roots: Iterable[Term]) -> list[Term]:
    return [term for term in below(roots) if term.kind is Form.READ]


class Terms:
    """Makes terms, of the current origin. They are good for as long as the values that they name."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Term] = {}
        self._polys: dict[Term, Poly] = {}
        self.plain_axes = cache(self._plain_axes)
        self.names: dict[Term, str] = {}  # The user's, for the tiles that will hold them.

    def _make(self, kind: Kind | Form, type_: ir.Type, operands: Sequence[Term] = (), detail: Any = None) -> Term:
        # As a key, 0.0 would equal -0.0, and NaN nothing.
        key = (str(kind), type_, *operands, repr(detail) if kind is Form.CONSTANT else detail)
        if key not in self._made:
            dimensions = frozenset([detail] if kind is Form.INDEX else ()).union(*(o.dimensions for o in operands))
            dimensions -= detail.dimensions if kind is Form.TOTAL else frozenset()
            has_data = kind in (Form.READ, Form.TOTAL) or any(operand.has_data for operand in operands)
            self._made[key] = Term(kind, type_, tuple(operands), detail, dimensions, has_data, Origin.current())
        return self._made[key]

    def constant(self, number: int | float, type_: ir.Type | None = None) -> Term:
        type_ = type_ or index_type()
        return self._make(Form.CONSTANT, type_, detail=float(number) if dtype_of(type_).is_float else int(number))

    def truth(self, holds: bool = True) -> Term:
        return self.constant(holds, scalar_type(DType.BOOL))

    def value(self, value: Index) -> Term:
        if isinstance(value, int):
            return self.constant(value)
        number = literal_of(value)
        return self._make(Form.VALUE, value.type, detail=value) if number is None else self.constant(number, value.type)

    def index(self, dimension: int) -> Term:
        return self._make(Form.INDEX, index_type(), detail=dimension)

    def apply(self, kind: Kind, *operands: Term, result: ir.Type | None = None) -> Term:
        if result is None:
            result = scalar_type(DType.BOOL) if kind in build.GIVE_BOOL else operands[-1].type
        return self._simplified(kind, operands, result) or self._make(kind, result, operands)

    def _simplified(self, kind: Kind, operands: Sequence[Term], result: ir.Type) -> Term | None:
        first, last = operands[0], operands[-1]
        if kind is Kind.CAST and first.type == result:
            return first
        if kind is Kind.CAST and isinstance(first.number, int) and dtype_of(result).value.startswith("u"):
            return self.constant(first.number % 2 ** dtype_of(result).bits, result)  # As `build.constant` spells it.
        if kind is Kind.SELECT and (first.number is not None or operands[1] is last):
            return operands[1] if first.number else last
        is_guarded_read = kind is Kind.SELECT and operands[1].kind is Form.READ and last.is_zero
        if is_guarded_read and set(conjuncts(first)) <= set(conjuncts(operands[1].condition)):
            return operands[1]
        if kind is Kind.AND and first.dtype is DType.BOOL and 1 in (first.number, last.number):
            return last if first.number == 1 else first
        if first.is_index and kind in indices.TESTS and None not in (first.number, last.number):
            return self.truth(indices.TESTS[kind](first.detail, last.detail))
        if not first.is_index or kind not in indices.FOLDS:
            return None
        if first.number is not None and last.number is not None:
            return self.constant(int(indices.apply(kind, first.number, last.number)))
        if kind is Kind.ADD and first.number is not None:
            return self.apply(kind, last, first)
        if kind not in (Kind.ADD, Kind.SUB) or last.number is None:
            return None
        if kind is Kind.SUB:
            return self.apply(Kind.ADD, first, self.apply(kind, self.constant(0), last))
        if first.kind is Kind.ADD and first.operands[1].number is not None:
            return self.apply(kind, first.operands[0], self.apply(kind, first.operands[1], last))
        return None if last.number else first

    def all_of(self, conditions: Iterable[Term]) -> Term:
        total = self.truth()
        for condition in dict.fromkeys(conditions):
            total = self.apply(Kind.AND, total, condition)
        return total

    def is_inside(self, index: Term, extent: Index) -> Term:
        return self.all_of(
            [self.apply(Kind.GE, index, self.constant(0)), self.apply(Kind.LT, index, self.value(extent))]
        )

    def read(
        self, source: Source, subscripts: Sequence[Term], pad: Term | None = None, condition: Term | None = None
    ) -> Term:
        type_ = source.buffer.type.element_type
        pad = pad if pad is not None and Edge.PAD in source.edges else self.constant(0, type_)
        return self._make(Form.READ, type_, [*subscripts, pad, condition or self.truth()], source)

    def call(self, model: ir.OpView, operands: Sequence[Term]) -> Term:
        return self._make(Form.CALL, model.result.type, operands, model)

    def total(self, combiner: Kind, term: Term, dimensions: Iterable[int]) -> Term:
        return self._make(Form.TOTAL, term.type, [term], Range(combiner, frozenset(dimensions)))

    def base(self, top: Term, *, is_guarded: bool) -> Term:
        return self._make(Form.BASE, top.type, [top], is_guarded)

    def variable(self, model: Term, name: str, type_: ir.Type | None = None) -> Term:
        """A term of the model's dimensions, and by default its type, whose value is whatever its buffer holds."""
        made = Term(Form.VARIABLE, type_ or model.type, (), name, model.dimensions, True, model.origin)
        self.names[made] = name
        return made

    def identity(self, combiner: Kind, type_: ir.Type) -> Term:
        return self.constant(build.identity(combiner, dtype_of(type_)), type_)

    def like(self, model: Term, operands: Sequence[Term]) -> Term:
        """The same operation on other operands."""
        if tuple(operands) == model.operands:
            return model
        with model.origin:
            if isinstance(model.kind, Kind):
                made = self.apply(model.kind, *operands, result=model.type)
            else:
                made = self._make(model.kind, model.type, operands, model.detail)
        if model in self.names:
            self.names.setdefault(made, self.names[model])
        return made

    def rewritten(
        self,
        roots: Sequence[Term],
        change: Callable[[Term, list[Term]], Term | None],
        enters: Callable[[Term], bool] = lambda _: True,
    ) -> list[Term]:
        """`change` takes each term that it `enters`, with its new operands, and gives what stands for it, or None."""
        new: dict[Term, Term] = {}
        for term in below(roots, enters):
            if not enters(term):
                new[term] = term
                continue
            operands = [new[operand] for operand in term.operands]
            with term.origin:
                new[term] = change(term, operands) or self.like(term, operands)
            if term in self.names:
                self.names.setdefault(new[term], self.names[term])
        return [new[root] for root in roots]

    def substituted(self, root: Term, given: dict[Term, Term]) -> Term:
        return self.rewritten([root], lambda term, _: given.get(term))[0]

    def poly(self, term: Term) -> Poly:
        """An index as a polynomial, whose atoms are dimensions, values from outside, and terms."""
        if term not in self._polys:
            found = None
            if term.kind is Form.INDEX:
                found = Poly.atom(Dimension(term.detail))
            elif term.kind in (Form.CONSTANT, Form.VALUE) and term.is_index:
                found = poly_of(term.detail)
            elif term.is_index and isinstance(term.kind, Kind) and term.kind in indices.FOLDS:
                found = combine(term.kind, *map(self.poly, term.operands))
            self._polys[term] = Poly.atom(term) if found is None else found
        return self._polys[term]

    def _plain_axes(self, read: Term) -> list[int | None] | None:
        """If a window can stand for a read: for each axis, the dimension that runs along it, or None for one index."""
        if read.condition.number != 1 or read.pad.dimensions or any(operand.has_data for operand in read.operands):
            return None
        axes: list[int | None] = []
        for index in read.indices:
            poly = self.poly(index)
            along = next((d for d in sorted(index.dimensions) if poly.coefficient(Dimension(d)) == 1), None)
            rest = poly if along is None else poly - Poly.atom(Dimension(along))
            if dimensions_in(rest) or (along is not None and along in axes):
                return None
            axes.append(along)
        return axes
