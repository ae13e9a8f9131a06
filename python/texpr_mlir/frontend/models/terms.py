"""Scalar expressions: their text, their type, and the tensors that they read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.models.indices import Symbol, atom_of, atoms_in, is_natural, is_simple, spell

_LEVELS = ("?", "||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %", "prefix", "atom")
_BINDING = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_LARGE = 2**48  # Beyond this, arithmetic may wrap, as a hash does, and is no polynomial.
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


@dataclass(eq=False)
class Tensor(Symbol):
    """One that the source names. `label` is the path of the module that made it."""

    label: tuple[str, ...]
    shape: tuple[Poly, ...]
    dtype: DType
    data: Any = None  # Of a weight.
    is_mut: bool = False


@dataclass(frozen=True)
class Read:
    tensor: Tensor
    subscripts: tuple[Poly, ...]

    def __str__(self) -> str:
        return f"{self.tensor}({', '.join(getattr(atom_of(s), 'text', None) or spell(s) for s in self.subscripts)})"


@dataclass(frozen=True)
class Term:
    """`dtype` is the type that the language gives it, which may be wider than the model's."""

    text: str
    dtype: DType
    binding: int = _BINDING["atom"]
    reads: tuple[Read, ...] = field(default=(), compare=False)
    work: int = field(default=0, compare=False)  # Operations, with those on floats counted twice.
    poly: Poly | None = field(default=None, compare=False)  # If it is made of indices and sizes.
    number: Any = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.within("prefix")

    def within(self, operator: str, *, is_right: bool = False) -> str:
        return self.text if self.binding >= _BINDING[operator] + is_right else f"({self.text})"

    @property
    def read(self) -> Read | None:
        """If it is nothing else."""
        return self.reads[0] if self.reads and self.text == str(self.reads[0]) else None


def widened(dtype: DType) -> DType:
    return dtype if dtype.bits >= 32 else DType.F32 if dtype.is_float else DType.I32


def _made(text: str, dtype: DType, operator: str, operands: Sequence[Term]) -> Term:
    is_float = any(x.dtype.is_float for x in operands) and dtype.is_float
    reads, work = tuple(read for x in operands for read in x.reads), sum(x.work for x in operands)
    return Term(text, dtype, _BINDING[operator], reads, work + 1 + is_float)


def _data_in(polys: Sequence[Poly]) -> list[Term]:
    return [atom for poly in polys for atom in atoms_in(poly) if isinstance(atom, Term)]


def read(tensor: Tensor, subscripts: Sequence[Poly]) -> Term:
    own, data = Read(tensor, tuple(subscripts)), _data_in(subscripts)
    return Term(
        str(own), tensor.dtype, reads=(own, *(r for x in data for r in x.reads)), work=sum(x.work for x in data)
    )


def of_index(poly: Poly) -> Term:
    if poly.constant is not None:
        return literal(poly.constant, DType.I64)
    if isinstance(atom := atom_of(poly), Term):
        return cast(atom, DType.I64)
    made = _made(spell(poly), DType.I64, "atom" if is_simple(poly) else "+", _data_in([poly]))
    return replace(made, poly=poly, work=made.work - 1)


def as_index(term: Term) -> Poly:
    return Poly.atom(term) if term.poly is None else term.poly


def literal(number: Any, dtype: DType) -> Term:
    if dtype is DType.BOOL:
        return Term("true" if number else "false", dtype, number=bool(number))
    if dtype.is_float:
        number = float(number)
        if dtype is not DType.F64 and abs(number) > 3.4028235677973366e38:
            number = math.copysign(math.inf, number)
    else:
        lowest, highest = dtype.limits
        number = (int(number) - lowest) % (highest - lowest + 1) + lowest
    poly = Poly(number) if dtype is DType.I64 and abs(number) < _LARGE else None
    bare = _bare(Term("", dtype, poly=poly, number=number))
    return (
        bare
        if dtype in (DType.F32, DType.I32)
        else replace(bare, text=f"{dtype}({bare.text})", binding=_BINDING["atom"])
    )


def _bare(term: Term) -> Term:
    """A literal with no type of its own."""
    text = repr(term.number)
    return replace(term, text=text, binding=_BINDING["prefix" if text.startswith("-") else "atom"])


def _adapting(operands: Sequence[Term]) -> list[Term]:
    """A literal needs no conversion where another operand gives it its type."""
    types = {widened(x.dtype) for x in operands if x.number is None}
    is_typed = [x.number is not None and x.dtype is not DType.BOOL and widened(x.dtype) in types for x in operands]
    return [_bare(x) if typed else x for x, typed in zip(operands, is_typed, strict=True)]


def cast(term: Term, dtype: DType) -> Term:
    if term.dtype is dtype:
        return term
    if term.number is not None and not term.dtype.is_float:
        return literal(term.number, dtype)
    return replace(_made(f"{dtype}({term.text})", dtype, "atom", [term]), work=term.work + 1)


def call(name: str, *operands: Term, dtype: DType | None = None) -> Term:
    text = f"{name}({', '.join(x.text for x in _adapting(operands))})"
    return _made(text, dtype or widened(operands[0].dtype), "atom", operands)


def prefix(operator: str, operand: Term) -> Term:
    if operator == "!" and operand.number is not None:
        return literal(not operand.number, DType.BOOL)
    dtype = DType.BOOL if operator == "!" else widened(operand.dtype)
    return _made(operator + operand.within("atom"), dtype, "prefix", [operand])


def binary(left: Term, operator: str, right: Term) -> Term:
    """The operands have one type, once they are widened."""
    if (known := _decided(left, operator, right)) is not None:
        return known
    is_logical = operator in _COMPARISONS or operator in ("&&", "||")
    one, other = _adapting([left, right])
    text = (
        f"{one.within(operator, is_right=operator in _COMPARISONS)} {operator} {other.within(operator, is_right=True)}"
    )
    return _made(text, DType.BOOL if is_logical else widened(left.dtype), operator, [left, right])


def _decided(left: Term, operator: str, right: Term) -> Term | None:
    if operator in ("&&", "||"):
        for known, other in ((left, right), (right, left)):
            if known.number is not None:
                return other if known.number == (operator == "&&") else known
    if operator in ("*", "/") and right.number == 1:
        return left
    if left.poly is None or right.poly is None:
        return None
    if operator in ("+", "-", "*"):
        poly = {"+": Poly.__add__, "-": Poly.__sub__, "*": Poly.__mul__}[operator](left.poly, right.poly)
        return of_index(poly) if all(abs(factor) < _LARGE for factor in poly.terms.values()) else None
    gap = left.poly - right.poly
    if operator in ("==", "!="):
        is_known = gap == 0 or is_natural(gap - 1) or is_natural(-gap - 1)
        return literal((gap == 0) == (operator == "=="), DType.BOOL) if is_known else None
    if operator in _COMPARISONS:
        spare = (gap if ">" in operator else -gap) - ("=" not in operator)
        return literal(is_natural(spare), DType.BOOL) if is_natural(spare) or is_natural(-spare - 1) else None
    return None


def compare(left: Poly, operator: str, right: Poly | int) -> Term:
    return binary(of_index(left), operator, of_index(Poly() + right))


def all_of(conditions: Sequence[Term]) -> Term:
    total = literal(True, DType.BOOL)
    for condition in conditions:
        total = binary(total, "&&", condition)
    return total


def choose(condition: Term, then: Term, otherwise: Term) -> Term:
    if condition.number is not None or then == otherwise:
        return otherwise if condition.number is False else then
    one, other = _adapting([then, otherwise])
    dtype = then.dtype if then.dtype is otherwise.dtype else widened(then.dtype)
    if (one, other) != (then, otherwise):
        dtype = widened(dtype)
    return _made(
        f"{condition.within('||')} ? {one.within('||')} : {other.text}", dtype, "?", [condition, then, otherwise]
    )
