"""Move arithmetic ahead of the loops and branches of its block, so that `cse` finds its copies inside them.

    scf.if %c { ... texpr.elemwise add %i, %j ... }        %a = texpr.elemwise add %i, %j
    %a = texpr.elemwise add %i, %j                    =>   scf.if %c { ... texpr.elemwise add %i, %j ... }

What is shared then does not depend on the order in which it was written. `order_ops` moves it back down.
"""

from mlir import ir
from mlir.dialects import arith, func, scf

from texpr_mlir.dialect.ops import ElemwiseOp, ParOp, SeqOp
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.traverse import nested

_NESTS = (scf.IfOp, SeqOp, ParOp)


def lift_arithmetic(function: func.FuncOp) -> None:
    nests = [op for launch in outermost_pars(function) for op in nested(launch, _NESTS)[1:]]
    for block in dict.fromkeys(op.operation.block for op in nests):
        passed, ready = list[ir.OpView](), dict[ir.Value, int]()  # After how many nests each value is known.
        for op in list(block):
            passed += [op] * isinstance(op, _NESTS)
            count = len(passed)
            if passed and isinstance(op, ElemwiseOp | arith.ConstantOp):
                count = max((ready.get(operand, 0) for operand in op.operands), default=0)
                if count < len(passed):
                    op.move_before(passed[count])
            ready.update((result, count) for result in op.results)
