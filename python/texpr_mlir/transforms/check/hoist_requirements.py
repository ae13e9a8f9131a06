"""Move each condition on sizes to the top of its function, where the stub tests it and where proofs look for it.

texpr.par ... { }                   %ok = texpr.elemwise le %N, %M
%ok = texpr.elemwise le %N, %M  =>  texpr.require %ok, "N <= M"
texpr.require %ok, "N <= M"         texpr.par ... { }
"""

from mlir.dialects import func

from texpr_mlir.analysis.host import is_host_value
from texpr_mlir.dialect.ops import RequireOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import first_statement
from texpr_mlir.transforms.edits.rewriting import before, recompute


def hoist_requirements(function: func.FuncOp) -> None:
    top = first_statement(function)
    for op in [op for op in function.entry_block if isinstance(op, RequireOp)]:
        if not is_host_value(op.condition):
            raise error_at(op, "a requirement must be a condition on sizes")
        if top.is_before_in_block(op):
            with before(top), op.location:
                RequireOp(recompute(op.condition, lambda _: False), op.message)
            op.erase()
