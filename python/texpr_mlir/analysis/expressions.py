"""Read an index in the IR as a polynomial.

An atom is an `ir.Value` that cannot be looked into (a size, a loop's index, data), an `Apply` or a `Dimension`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mlir import ir

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.indices import FOLDS
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op, literal_of
from texpr_mlir.dialect.structured import IndexOp
from texpr_mlir.dialect.types import Index, dtype_of, index_type, is_index

# Past these, a value is left as an atom, which is always safe. A huge factor is the mark of a hash, which wraps.
_MAX_DEPTH = 24
_MAX_TERMS = 32
_MAX_FACTOR = 2**32


@dataclass(frozen=True)
class Apply:
    """`div`, `rem`, `cdiv`, `min` or `max` of two polynomials."""

    kind: Kind
    left: Poly
    right: Poly

    @cached_property
    def leaves(self) -> tuple[Any, ...]:
        """Kept, as a formula that uses its parts again would be walked as a tree."""
        return tuple(dict.fromkeys([*leaves(self.left), *leaves(self.right)]))


@dataclass(frozen=True)
class Dimension:
    """The index of a loop that a statement implies: a dimension of a structured statement, a fill or a window."""

    number: int


def poly_of(index: Index, known: dict[ir.Value, Poly] | None = None) -> Poly:
    """`known` keeps the work of one call for the next, for as long as the IR does not change."""
    return Poly(index) if isinstance(index, int) else _read(index, {} if known is None else known, _MAX_DEPTH)


def same(a: Index, b: Index) -> bool:
    return poly_of(a) == poly_of(b)


def is_multiple(poly: Poly, factor: int) -> bool:
    return all(coefficient % factor == 0 for coefficient in poly.terms.values())


def is_always_multiple(poly: Poly, factor: int) -> bool:
    """Also where a remainder has been taken off, as in `i - i % 8`."""

    def congruent(atom: object) -> Poly:
        if isinstance(atom, Apply) and atom.kind is Kind.REM and (atom.right.constant or 1) % factor == 0:
            return atom.left
        return Poly.atom(atom)

    return is_multiple(poly.substitute(congruent), factor)


def leaves(poly: Poly) -> Iterator[Any]:
    """The atoms that are no `Apply`, at any depth."""
    for atom in poly.atoms():
        yield from atom.leaves if isinstance(atom, Apply) else (atom,)


def evaluate(poly: Poly, value_of: Callable[[Any], Any], apply: Callable[[Kind, Any, Any], Any]) -> Any:
    """In any arithmetic whose `apply` also takes Python's integers. `value_of` is asked for each leaf."""

    def atom_value(atom: Any) -> Any:
        if not isinstance(atom, Apply):
            return value_of(atom)
        return apply(atom.kind, evaluate(atom.left, value_of, apply), evaluate(atom.right, value_of, apply))

    total: Any = 0
    for monomial, factor in poly.terms.items():
        term: Any = factor
        for atom, power in sorted(monomial, key=lambda pair: order_of(pair[0])):
            for value in [atom_value(atom)] * power:
                term = apply(Kind.MUL, term, value)
        total = apply(Kind.ADD, total, term)
    return total


def order_of(atom: Any) -> tuple[int, ...]:
    """A set of atoms comes in the order of their addresses, which would make builds differ."""
    if isinstance(atom, Apply):
        return (2, *(n for poly in (atom.left, atom.right) for a in poly.atoms() for n in order_of(a)))
    return (0, atom.arg_number) if isinstance(atom, ir.BlockArgument) else (1,)


def build_poly(poly: Poly, fetch: Callable[[ir.Value], Index] = lambda leaf: leaf) -> Index:
    """At the insertion point, where its leaves must be in scope once they are fetched. A leaf may be any integer."""
    return evaluate(poly, lambda leaf: build.cast(build.index(fetch(leaf)), index_type()), indices.apply)


def widened_from(op: ElemwiseOp) -> ir.Value | None:
    """The operand of a cast between integer types that changes no value."""
    source, target = dtype_of(op.operands[0].type), dtype_of(op.result.type)
    if op.kind is not Kind.CAST or source.is_float or target.is_float:
        return None
    return op.operands[0] if target.limits[0] <= source.limits[0] and source.limits[1] <= target.limits[1] else None


def _read(value: ir.Value, known: dict[ir.Value, Poly], depth: int) -> Poly:
    if value not in known:
        poly = _look_into(value, known, depth) if depth else None
        known[value] = poly if poly is not None and _is_modest(poly) else Poly.atom(value)
    return known[value]


def _is_modest(poly: Poly) -> bool:
    if poly.constant is not None:
        return -(2**63) <= poly.constant < 2**63
    return (
        len(poly.terms) <= _MAX_TERMS
        and all(abs(factor) <= _MAX_FACTOR for factor in poly.terms.values())
        and all(power <= 4 for monomial in poly.terms for _, power in monomial)
    )


def _look_into(value: ir.Value, known: dict[ir.Value, Poly], depth: int) -> Poly | None:
    op = defining_op(value)
    if isinstance(op, IndexOp):
        return Poly.atom(Dimension(op.dim.value))
    if not isinstance(op, ElemwiseOp):
        number = literal_of(value)
        return Poly(number) if isinstance(number, int) else None
    kind = op.kind
    if kind is Kind.CAST and (source := widened_from(op)) is not None:
        return _read(source, known, depth - 1)
    if not is_index(value) or (kind not in FOLDS and kind is not Kind.NEG):
        return None
    operands = [_read(operand, known, depth - 1) for operand in op.operands]
    return -operands[0] if kind is Kind.NEG else combine(kind, *operands)


def combine(kind: Kind, left: Poly, right: Poly) -> Poly | None:
    if kind is Kind.MUL and len(left.terms) * len(right.terms) > _MAX_TERMS:
        return None
    if kind in (Kind.ADD, Kind.SUB, Kind.MUL):
        return FOLDS[kind](left, right)  # type: ignore[arg-type, return-value]
    if left.constant is not None and right.constant is not None:
        return Poly(FOLDS[kind](left.constant, right.constant))
    if kind in (Kind.MIN, Kind.MAX):
        if (gap := (left - right).constant) is not None:
            return left if (gap < 0) == (kind is Kind.MIN) else right
    elif (divisor := right.constant) and is_multiple(whole := left - left.offset, divisor):
        rest = Poly(FOLDS[kind](left.offset, divisor))
        return rest if kind is Kind.REM else Poly({m: factor // divisor for m, factor in whole.terms.items()}) + rest
    return Poly.atom(Apply(Kind.CDIV if kind is Kind.TILES else kind, left, right))
