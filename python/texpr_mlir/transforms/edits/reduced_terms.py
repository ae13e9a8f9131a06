"""Build again the term that a loop's one update adds, at the insertion point and with `values` for its indices."""

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import BindOp
from texpr_mlir.dialect.traverse import clone_all


def build_term(update: BindOp, values: dict[ir.Value, ir.Value]) -> ir.Value:
    clone_all([op for op in update.operation.block if op != update], values)
    return values.get(update.value, update.value)


def build_term_if(condition: ir.Value, update: BindOp, values: dict[ir.Value, ir.Value]) -> ir.Value:
    """Otherwise nothing is read, and it gives the reduction's identity."""
    branch = scf.IfOp(condition, [type_ := update.value.type], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.YieldOp([build_term(update, values)])
    with ir.InsertionPoint(branch.else_block):
        scf.YieldOp([build.identity_constant(update.combiner, type_)])
    return branch.results[0]
