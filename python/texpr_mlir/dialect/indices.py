"""Build arithmetic on indices, folding whatever is already known."""

import operator
from collections.abc import Callable, Iterable
from functools import reduce

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build, spelling
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op
from texpr_mlir.dialect.types import Index, scalar_type


def _ceiling(a: int, b: int) -> int:
    return -(-a // b) if b else 0


# The language's meaning of each operator, on integers that do not overflow.
FOLDS: dict[Kind, Callable[[int, int], int]] = {
    Kind.ADD: operator.add,
    Kind.SUB: operator.sub,
    Kind.MUL: operator.mul,
    Kind.DIV: lambda a, b: a // b if b else 0,
    Kind.REM: lambda a, b: a % b if b else 0,
    Kind.CDIV: _ceiling,
    Kind.TILES: _ceiling,
    Kind.MIN: min,
    Kind.MAX: max,
}
TESTS: dict[Kind, Callable[[int, int], bool]] = {
    Kind.EQ: operator.eq,
    Kind.NE: operator.ne,
    Kind.LT: operator.lt,
    Kind.LE: operator.le,
    Kind.GT: operator.gt,
    Kind.GE: operator.ge,
}
_RIGHT_IDENTITY = {Kind.ADD: 0, Kind.SUB: 0, Kind.MUL: 1, Kind.DIV: 1, Kind.CDIV: 1, Kind.TILES: 1}


def is_literal(index: Index | None, number: int) -> bool:
    return isinstance(index, int) and index == number


def apply(kind: Kind, a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return spelling.folded(kind, a, b, (FOLDS[kind](a, b) + 2**63) % 2**64 - 2**63)
    if kind in (Kind.ADD, Kind.MUL) and isinstance(a, int):
        a, b = b, a
    if isinstance(b, spelling.Spelled):
        return build.elemwise(kind, a, b)
    if kind in _RIGHT_IDENTITY and is_literal(b, _RIGHT_IDENTITY[kind]):
        return a
    if (kind is Kind.MUL and is_literal(b, 0)) or (kind is Kind.REM and is_literal(b, 1)):
        return 0
    return build.elemwise(kind, a, b)


def add(a: Index, b: Index) -> Index:
    return apply(Kind.ADD, a, b)


def sub(a: Index, b: Index) -> Index:
    return apply(Kind.SUB, a, b)


def mul(a: Index, b: Index) -> Index:
    return apply(Kind.MUL, a, b)


def div(a: Index, b: Index) -> Index:
    return apply(Kind.DIV, a, b)


def rem(a: Index, b: Index) -> Index:
    return apply(Kind.REM, a, b)


def cdiv(a: Index, b: Index) -> Index:
    return apply(Kind.CDIV, a, b)


def minimum(a: Index, b: Index) -> Index:
    return apply(Kind.MIN, a, b)


def maximum(a: Index, b: Index) -> Index:
    return apply(Kind.MAX, a, b)


def product(factors: Iterable[Index]) -> Index:
    return reduce(mul, factors, 1)


def all_of(conditions: Iterable[ir.Value]) -> ir.Value:
    items = list(conditions)
    if not items:
        return build.constant(1, scalar_type(DType.BOOL))
    return reduce(lambda a, b: build.elemwise(Kind.AND, a, b), items)


def terms_of(condition: ir.Value) -> list[ir.Value]:
    """The inverse of `all_of`."""
    terms, seen, pending = [], set(), [condition]
    while pending:
        if (term := pending.pop()) not in seen:
            seen.add(term)
            if isinstance(op := defining_op(term), ElemwiseOp) and op.kind is Kind.AND:
                pending += reversed(list(op.operands))
            else:
                terms.append(term)
    return terms


def is_preference(condition: ir.Value) -> bool:
    return isinstance(op := defining_op(condition), ElemwiseOp) and op.kind is Kind.PREFER


def power_below(number: int) -> int:
    """The greatest power of two that is at most `number`, or else 1."""
    return 2 ** (max(1, number).bit_length() - 1)
