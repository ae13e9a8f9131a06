"""What `wgmma` and `mma.sync` both ask of a product's operands."""

from collections.abc import Iterable

from mlir import ir

from texpr_mlir.analysis.products import as_product
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.scopes import function_of, target_of
from texpr_mlir.dialect.structured import Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.rules.rule import Declined

Family = tuple[tuple[DType, ...], DType]  # Types that multiply each other, and that of their sum.


def decline_family(
    op: ir.OpView, families: Iterable[Family], left: DType, right: DType, total: DType
) -> Declined | None:
    own = next((own for members, own in families if left in members and right in members), None)
    if own is None:
        return Declined(f"it does not multiply {left} by {right} on {target_of(op).name}")
    if left is DType.F32 and "texpr.tf32" not in function_of(op).attributes:
        return Declined("it multiplies f32 as TF32, and the function is not marked `@tf32`")
    return None if total is own else Declined(f"it sums in {own}, not {total}")


def takes_from_registers(statement: Structured, operand: ir.Value) -> bool:
    """Whether this operand of a product on the tensor cores could be a register tile, given an accumulator's layout."""
    product = as_product(statement)
    if product is None or operand != root_of(operand):
        return False
    is_left = operand == statement.operands[product.left] and operand != statement.operands[product.right]
    return (
        is_left and statement.maps[product.left] == (product.row, product.depth) and dtype_of(operand.type).bits == 16
    )
