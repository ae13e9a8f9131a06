"""Recognise `old = old OP term` in the body of a `linalg.generic`, through the conversions of a narrow type."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op, literal_of
from texpr_mlir.dialect.structured import COMBINERS
from texpr_mlir.dialect.traverse import users_of
from texpr_mlir.dialect.types import dtype_of


@dataclass(frozen=True)
class Combination:
    """The terms may be accumulated in their own type, and converted once."""

    kind: Kind
    term: ir.Value
    types: Sequence[ir.Type]  # Those that the output's element goes through to meet it, from its own on.

    def converted(self, old: ir.Value) -> ir.Value:
        """What the output holds, in the type of the terms."""
        if (number := literal_of(old)) is not None and dtype_of(old.type).is_float:
            return build.constant(number, self.term.type)
        return reduce(build.cast, self.types, old)


def uncast(value: ir.Value) -> ir.Value:
    op = defining_op(value)
    return op.operands[0] if isinstance(op, ElemwiseOp) and op.kind is Kind.CAST else value


def origin(value: ir.Value) -> ir.Value:
    """Before conversions that lose nothing. An unsigned form of a narrow integer takes two."""
    while (source := uncast(value)) != value and _keeps(dtype_of(source.type), dtype_of(value.type)):
        value = source
    return value


def types_of(value: ir.Value) -> list[ir.Type]:
    """From that of its origin to its own. They tell an extension by zeros from one by the sign."""
    return [value.type] if origin(value) == value else [*types_of(uncast(value)), value.type]


def _keeps(source: DType, target: DType) -> bool:
    if source.is_float or target.is_float:
        return source.is_float and target.is_float and target.bits > source.bits
    return target.bits >= source.bits > 1


def combination_of(old: ir.Value, yielded: ir.Value) -> Combination | None:
    op = defining_op(uncast(yielded))
    if not isinstance(op, ElemwiseOp) or op.kind not in COMBINERS:
        return None
    for own, term in (op.operands, reversed(list(op.operands))):
        if origin(own) != old:
            continue
        chain = [yielded, op.result, own, uncast(own), old]
        if any(len(users_of(value)) != 1 for value in chain):
            return None
        held, types = dtype_of(old.type), types_of(own)
        if op.kind in (Kind.MIN, Kind.MAX) and not held.is_float and types_of(term)[-len(types) :] != types:
            return None  # Each step could wrap.
        # The language may keep more precision in a float temporary, so a term is not rounded to be widened again.
        unrounded = uncast(uncast(term))
        is_rounded = held.is_float and uncast(term).type == old.type != term.type == unrounded.type
        return Combination(op.kind, unrounded if is_rounded else term, types)
    return None
