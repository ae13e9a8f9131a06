"""Recognise a sum of products of two tensors, from its accesses and its body."""

from dataclasses import dataclass

from mlir import ir

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.ops import ElemwiseOp, Kind, defining_op
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of


@dataclass(frozen=True, eq=False)
class Product:
    """`output(row, column) += left(row, depth) * right(depth, column)`, in any order, among other dimensions."""

    statement: Structured
    left: int  # Positions among the statement's operands.
    right: int
    row: int  # Dimensions of the statement.
    column: int
    depth: int

    @property
    def operand_types(self) -> tuple[DType, DType]:
        return dtype_of(self.statement.operands[self.left].type), dtype_of(self.statement.operands[self.right].type)


def factors_of(term: ir.Value) -> list[ir.Value] | None:
    """The two values that `term` multiplies, each from before its conversion to the type of the product."""
    op = defining_op(term)
    if not isinstance(op, ElemwiseOp) or op.kind is not Kind.MUL:
        return None
    sources = [defining_op(factor) for factor in op.operands]
    return [
        source.operands[0] if isinstance(source, ElemwiseOp) and source.kind is Kind.CAST else factor
        for factor, source in zip(op.operands, sources, strict=True)
    ]


def as_product(statement: Structured) -> Product | None:
    """Zeros beyond both operands add nothing to such a sum, so its tiles need no mask."""
    combination = statement.combination
    if combination is None or combination[0] is not Kind.ADD or len(statement.inputs) != 2:
        return None
    if set(factors_of(combination[1]) or ()) != set(list(statement.body.arguments)[:2]):
        return None
    maps, output = statement.maps[:2], statement.maps[-1]
    if any(len(set(map_)) < len(map_) for map_ in statement.maps):
        return None
    depths = [d for d in statement.reduced if d in maps[0] and d in maps[1]]
    own = [[d for d in output if d in maps[n] and d not in maps[1 - n]] for n in (0, 1)]
    if not depths or not all(own):
        return None
    # Columns run along the output's later axis, and depth along an operand's last if it can: those are contiguous.
    right = int(output.index(own[1][-1]) > output.index(own[0][-1]))
    depth = next((map_[-1] for map_ in maps if map_[-1] in depths), depths[-1])
    return Product(statement, 1 - right, right, own[1 - right][-1], own[right][-1], depth)


def kind_of(statement: Structured) -> str:
    kind = "product" if as_product(statement) else "reduction" if statement.reduced else "map"
    return "fill" if statement.is_fill else "copy" if statement.is_copy else kind
