"""Read upstream's affine maps, and evaluate them on indices."""

from collections.abc import Sequence

from mlir import ir

from texpr_mlir.dialect import indices
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.specs import Affine
from texpr_mlir.dialect.types import Index

_OPERATORS = {
    ir.AffineAddExpr: Kind.ADD,
    ir.AffineMulExpr: Kind.MUL,
    ir.AffineModExpr: Kind.REM,
    ir.AffineFloorDivExpr: Kind.DIV,
    ir.AffineCeilDivExpr: Kind.CDIV,
}


def maps_of(op: ir.OpView) -> list[ir.AffineMap]:
    return [attribute.value for attribute in op.attributes["indexing_maps"]]


def _specific(expression: ir.AffineExpr) -> ir.AffineExpr:
    for kind in (ir.AffineDimExpr, ir.AffineConstantExpr, ir.AffineSymbolExpr, *_OPERATORS):
        try:
            return kind(expression)
        except ValueError:
            continue
    raise AssertionError("every affine expression is one of these")


def dimension_of(expression: ir.AffineExpr) -> int | None:
    """If a dimension is all that the expression is."""
    return found.position if isinstance(found := _specific(expression), ir.AffineDimExpr) else None


def evaluate(expression: ir.AffineExpr, dimensions: Sequence[Index], symbols: Sequence[Index] = ()) -> Index:
    found = _specific(expression)
    if isinstance(found, ir.AffineConstantExpr):
        return found.value
    if isinstance(found, ir.AffineDimExpr | ir.AffineSymbolExpr):
        return (dimensions if isinstance(found, ir.AffineDimExpr) else symbols)[found.position]
    return indices.apply(_OPERATORS[type(found)], *(evaluate(e, dimensions, symbols) for e in (found.lhs, found.rhs)))


def as_affine(expression: ir.AffineExpr, rank: int) -> Affine | None:
    """None if the expression divides."""
    found = _specific(expression)
    if isinstance(found, ir.AffineDimExpr):
        return Affine.of_index(found.position, rank)
    if isinstance(found, ir.AffineConstantExpr):
        return Affine((0,) * rank, found.value)
    if not isinstance(found, ir.AffineAddExpr | ir.AffineMulExpr):
        return None
    left, right = as_affine(found.lhs, rank), as_affine(found.rhs, rank)
    if left is None or right is None:
        return None
    if isinstance(found, ir.AffineAddExpr):
        return Affine(tuple(map(sum, zip(left.factors, right.factors, strict=True))), left.offset + right.offset)
    # MLIR keeps the constant of a product on its right.
    return Affine(tuple(factor * right.offset for factor in left.factors), left.offset * right.offset)
