"""Write out a short loop that only works on an iteration's own scalars, so that its map can fuse like any other.

%h = texpr.let; h = %x
texpr.seq %r in 0 to 2 { h = h * h + %r }        =>      y[%i] = (%x * %x + 0) * (%x * %x + 0) + 1
y[%i] = h
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.dialect import build
from texpr_mlir.dialect.ops import BindOp, LetOp, SeqOp, ViewOp, defining_op
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.traverse import nested, only_reads, replace, statement_in, statements, users_of
from texpr_mlir.transforms.edits.nesting import write_out
from texpr_mlir.transforms.edits.rewriting import before

_MAX_OPS = 512  # Of a loop once it is written out.


def unroll_formulas(function: func.FuncOp) -> None:
    for loop in reversed(nested(function, SeqOp)):
        if _is_formula(loop):
            holder = loop.operation.block
            write_out(loop)
            for let in [op for op in holder if isinstance(op, LetOp) and _is_variable(op.result)]:
                _forward(let)


def _is_variable(buffer: ir.Value) -> bool:
    return isinstance(let := defining_op(buffer), LetOp) and not buffer.type.rank and let.level is None


def _is_formula(loop: SeqOp) -> bool:
    pars = pars_around(loop)
    if not pars or any(par.scope is not None for par in pars) or len(loop.operands):
        return False
    if not 0 < len(range(*loop.bounds)) * len(nested(loop)) <= _MAX_OPS:
        return False
    accesses = nested(loop, (BindOp, ViewOp))
    are_own = all(_is_variable(op.base) and len(pars_around(defining_op(op.base))) == len(pars) for op in accesses)
    return are_own and all(isinstance(op, BindOp | LetOp) or only_reads(op) for op in statements(loop.body))


def _forward(let: LetOp) -> None:
    """Give each read the value that was last written, if every write stands in the variable's own block."""
    block, users = let.operation.block, dict[ir.OpView | None, list[ir.OpView]]()
    for user in users_of(let.result):
        is_read = isinstance(user, ViewOp) and not user.is_window
        if not is_read and not (isinstance(user, BindOp) and user.operation.block == block):
            return
        users.setdefault(statement_in(block, user), []).append(user)
    ordered = [user for op in block for user in users.get(op, ())]
    if not ordered or not isinstance(ordered[0], BindOp) or ordered[0].combiner is not None:
        return
    value = ordered[0].value
    for user in ordered:
        if isinstance(user, ViewOp):
            replace(user, value)
            continue
        with before(user):
            value = user.value if user.combiner is None else build.combined(user.combiner, value, user.value)
        user.erase()
    let.erase()
