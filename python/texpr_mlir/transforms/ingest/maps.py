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


def dimension_of(expression: ir.AffineExpr) -> int | None:
    """If a dimension is all that the expression is."""
    return expression.position if isinstance(expression, ir.AffineDimExpr) else None


def evaluate(expression: ir.AffineExpr, dimensions: Sequence[Index], symbols: Sequence[Index] = ()) -> Index:
    if isinstance(expression, ir.AffineConstantExpr):
        return expression.value
    if isinstance(expression, ir.AffineDimExpr | ir.AffineSymbolExpr):
        return (dimensions if isinstance(expression, ir.AffineDimExpr) else symbols)[expression.position]
    sides = (evaluate(side, dimensions, symbols) for side in (expression.lhs, expression.rhs))
    return indices.apply(_OPERATORS[type(expression)], *sides)


def as_affine(expression: ir.AffineExpr, rank: int) -> Affine | None:
    """None if the expression divides."""
    if isinstance(expression, ir.AffineDimExpr):
        return Affine.of_index(expression.position, rank)
    if isinstance(expression, ir.AffineConstantExpr):
        return Affine((0,) * rank, expression.value)
    if not isinstance(expression, ir.AffineAddExpr | ir.AffineMulExpr):
        return None
    left, right = as_affine(expression.lhs, rank), as_affine(expression.rhs, rank)
    if left is None or right is None:
        return None
    if isinstance(expression, ir.AffineAddExpr):
        return Affine(tuple(map(sum, zip(left.factors, right.factors, strict=True))), left.offset + right.offset)
    # MLIR keeps the constant of a product on its right.
    return Affine(tuple(factor * right.offset for factor in left.factors), left.offset * right.offset)
