"""Say which unit of a GPU takes a contraction."""

from enum import StrEnum

from mlir import ir

from texpr_mlir.analysis.contractions import Contraction
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.hints import hint_of
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.targets.rules import mma, wgmma
from texpr_mlir.targets.rules.rule import via_of


class Unit(StrEnum):
    WGMMA = "wgmma"
    MMA = "mma"
    SCALAR = "scalar"


def asked_via(op: ir.OpView) -> str | None:
    """The instruction that a statement names, whether or not its hints have settled."""
    return via_of(op) or hint_of(op, "via")


def _may_use(op: ir.OpView, unit: Unit) -> bool:
    return asked_via(op) in (None, unit)


def unit_for(op: ir.OpView, left: DType, right: DType, total: DType) -> Unit:
    """For a sum of products, before there are tiles."""
    for unit, rule in ((Unit.WGMMA, wgmma), (Unit.MMA, mma)):
        if _may_use(op, unit) and not rule.decline_operands(op, left, right, total):
            return unit
    return Unit.SCALAR


def unit_of(product: Contraction) -> Unit:
    types = product.left.dtype, product.right.dtype, dtype_of(product.statement.output.type)
    return unit_for(product.statement.op, *types) if product.is_sum_of_products else Unit.SCALAR


def takes_either_order(unit: Unit, factor: DType) -> bool:
    """Whether it is as fast with a factor whose contiguous dimension is no depth."""
    return unit is Unit.SCALAR or wgmma.transposes(factor)


def tensor_unit_of(op: ir.OpView) -> Unit | None:
    """For a statement on tiles, whose shapes count too."""
    if not isinstance(op, GenericOp):
        return None
    for unit, count_for in ((Unit.WGMMA, wgmma.warpgroups_for), (Unit.MMA, mma.warps_for)):
        if _may_use(op, unit) and isinstance(count_for(Structured.of(op)), int):
            return unit
    return None
