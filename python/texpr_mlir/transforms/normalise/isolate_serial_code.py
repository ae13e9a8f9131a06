"""Leave only sizes, guards and loops of launches in host code. All else goes into a `par` with one iteration.

    %s = texpr.view %total[]                  %slot = texpr.let
    texpr.bind %total[] = %zero               texpr.par () in () {
    texpr.par (%i) in (%N) {            =>      (copy %total to %slot; clear %total)
      (use %s)                                }
    }                                         texpr.par (%i) in (%N) { (read %s from %slot; use it) }

A scalar that the stub cannot compute is computed again in each kernel that uses it, or, if the memory that it comes
from changes before the last of them has ended, kept in the workspace.
"""

from mlir import ir
from mlir.dialects import func, scf

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.host import is_host_op
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build, ops
from texpr_mlir.dialect.buffers import level_of, root_of, tensors_behind
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.hints import origin_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import has_parallel_work
from texpr_mlir.dialect.signature import Role, as_argument
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import (
    blocks_of,
    clone_all,
    erase_unused,
    is_pure,
    move,
    nested,
    statement_in,
    users_of,
)
from texpr_mlir.transforms.edits.rewriting import before

_STAY = (ops.ShapeOp, ops.RequireOp, scf.YieldOp, func.ReturnOp)


def isolate_serial_code(function: func.FuncOp) -> None:
    _isolate(function.entry_block, set())
    erase_unused(function)


def _isolate(block: ir.Block, on_device: set[ir.Value]) -> None:
    """`on_device` gathers the values in host code that kernels must compute for themselves."""
    serial = None
    for op in list(block):
        needs_device = any(operand in on_device for operand in op.operands)
        if isinstance(op, _STAY) or (is_host_op(op) and not needs_device):
            continue
        if is_pure(op) or _may_read_again(op):
            on_device.add(op.result)
        elif isinstance(op, ops.LetOp):
            if needs_device:
                message = f"the shape of `{buffer_name(op.result)}` depends on data, which is not supported yet"
                raise error_at(op, message, help="give it extents that depend on sizes alone")
        elif not needs_device and _launches(op):
            serial = None
            if isinstance(op, ops.ParOp | GenericOp):
                _recompute_inside(op, blocks_of(op)[0], on_device)
            else:
                for inner in blocks_of(op):
                    _isolate(inner, on_device)
        else:
            serial = _run_serially(op, serial, on_device)


def _may_read_again(op: ir.OpView) -> bool:
    """Whether the op is a read of memory that stays as it is for as long as the value is needed."""
    if not isinstance(op, ops.ViewOp):
        return False
    if (argument := as_argument(root_of(op.base))) is not None and argument.role is Role.IN:
        return True
    if level_of(op.base) not in (None, ops.Level.GLOBAL):
        return False
    block, last = op.operation.block, _last_use(op)
    accesses = [access for tensor in tensors_behind(op.base) for access in accesses_to(tensor)]
    writers = filter(None, (statement_in(block, access.op) for access in accesses if access.writes))
    return not any(op.is_before_in_block(writer) and not last.is_before_in_block(writer) for writer in writers)


def _last_use(op: ir.OpView) -> ir.OpView:
    """The last op of its block that needs its value, or one that may be computed again from that."""
    block, last, pending, seen = op.operation.block, op, [op], set[ir.OpView]()
    while pending:
        for user in {statement_in(block, user) for user in users_of(pending.pop().result)} - seen:
            assert user is not None
            seen.add(user)
            last = user if last.is_before_in_block(user) else last
            pending += [user] if is_pure(user) or isinstance(user, ops.ViewOp) else []
    return last


def _launches(op: ir.OpView) -> bool:
    """Whether the op can stay in host code, as a kernel or as control around kernels."""
    if isinstance(op, ops.ParOp | GenericOp):
        return True
    is_control = (isinstance(op, ops.SeqOp) and op.until is None) or (isinstance(op, scf.IfOp) and not op.results)
    has_total = any(Structured.of(inner).reduced for inner in nested(op, GenericOp))  # Its terms are parallel work.
    return is_control and (
        has_parallel_work(op) or has_total or any(par.scope is not None for par in nested(op, ops.ParOp))
    )


def _run_serially(op: ir.OpView, serial: ops.ParOp | None, on_device: set[ir.Value]) -> ops.ParOp:
    with before(op):
        slots = [build.let([], result.type, "scalar") for result in op.results]
        # Lets and sizes since the last serial statement may be needed, so its kernel moves down to this one.
        kernel = build.par([]) if serial is None else serial
        kernel.move_before(op)
        for result, slot in zip(op.results, slots, strict=True):
            reloaded = build.read(slot)
            result.replace_all_uses_with(reloaded)
            on_device.add(reloaded)
    move([op], kernel.body)
    with ir.InsertionPoint(kernel.body), origin_of(op):
        for result, slot in zip(op.results, slots, strict=True):
            build.bind(slot, [], result)
    _recompute_inside(op, None, on_device)
    return kernel


def _recompute_inside(op: ir.OpView, block: ir.Block | None, on_device: set[ir.Value]) -> None:
    """Give `op` its own copies of the device values that it uses: at the top of `block`, or just before it."""
    users = nested(op) if on_device else []
    needed = [operand for user in users for operand in user.operands if operand in on_device]
    if not needed:
        return
    copies: dict[ir.Value, ir.Value] = {}
    with ir.InsertionPoint(op if block is None else block.operations[0]):
        clone_all(slice_of(needed, lambda value: value not in on_device), copies)
    for user in users:
        for position, operand in enumerate(user.operands):
            if operand in copies:
                user.operands[position] = copies[operand]
