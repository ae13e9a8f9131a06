"""Remove the temporaries that stand between a reduction and the tile that it is meant for.

    t = 0                     t = 0
    t += a * b          =>    t += a * b      =>    u += a * b
    c = t                     u += t
    u += c

Otherwise a product of tiles that is called in a loop holds two accumulators, and spills.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import Access, accesses_to
from texpr_mlir.analysis.liveness import in_order
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.ops import LetOp, defining_op, literal_of
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.structured import GenericOp, Structured, structured_in
from texpr_mlir.dialect.traverse import erase_unused, nested, users_of
from texpr_mlir.dialect.types import dtype_of


def merge_accumulators(function: func.FuncOp) -> None:
    for copy in structured_in(function):
        _forward(Structured.of(copy.op))
    for let in nested(function, LetOp):
        _merge(let)
    erase_unused(function)


def _local_statements(buffer: ir.Value) -> list[Structured] | None:
    """The users of a temporary in order, if all are structured statements in the block of its `let`."""
    let = defining_op(buffer)
    if not isinstance(let, LetOp) or let.level is not None:
        return None
    if not all(isinstance(op, GenericOp) and op.operation.block == let.operation.block for op in users_of(buffer)):
        return None
    return [Structured.of(op) for op, _ in in_order(let.operation.block, accesses_to(buffer))]


def _forward(copy: Structured) -> None:
    """Let the maps that read a copy of a temporary read the temporary."""
    if not copy.is_copy or copy.inputs[0].type != copy.output.type:
        return
    source, target = copy.inputs[0], copy.output
    source_users, target_users = _local_statements(source), _local_statements(target)
    if not source_users or not target_users or source_users[-1].op != copy.op or target_users[0].op != copy.op:
        return
    if any(reader.output == target or reader.reduced for reader in target_users[1:]):
        return
    copy.op.erase()
    target.replace_all_uses_with(source)


def _merge(let: LetOp) -> None:
    users = _local_statements(let.result)
    if users is None or len(users) != 3 or not pars_around(let):
        return
    fill, reduction, update = users
    combination, total = reduction.combination, update.output
    if combination is None or not fill.is_fill or reduction.output != let.result or let.result in reduction.inputs:
        return
    if literal_of(fill.yielded) != build.identity(combination[0], dtype_of(let.result.type)):
        return
    if update.inputs != (let.result,) or update.combination != (combination[0], update.body.arguments[0]):
        return
    home = defining_op(total)
    if update.maps[0] != update.maps[1] or total.type != let.result.type or not isinstance(home, LetOp):
        return
    if not pars_around(home) or _is_touched_between(root_of(total), reduction.op, update.op):
        return
    if home.operation.block == let.operation.block and not home.is_before_in_block(reduction.op):
        return
    reduction.op.operands[len(reduction.inputs)] = total
    fill.op.erase()
    update.op.erase()


def _is_touched_between(root: ir.Value, first: ir.OpView, last: ir.OpView) -> bool:
    """Counting `first` but not `last`."""
    touching: list[tuple[ir.OpView, list[Access]]] = in_order(first.operation.block, accesses_to(root))
    return any(not op.is_before_in_block(first) and op.is_before_in_block(last) for op, _ in touching)
