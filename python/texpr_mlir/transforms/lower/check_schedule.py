"""Refuse a program that is not wholly bound to hardware, or whose bindings cannot hold."""

from mlir.dialects import func, scf

from texpr_mlir.analysis.host import is_host_value
from texpr_mlir.analysis.roles import roles_reaching
from texpr_mlir.base.architectures import WARPGROUP_THREADS
from texpr_mlir.dialect import ops
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import LetOp, Level, ParOp, Scope
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import host_blocks, outermost_pars, pars_around, target_of, team_around, team_of
from texpr_mlir.dialect.structured import GenericOp
from texpr_mlir.dialect.traverse import nested, statements, unrolled_size
from texpr_mlir.dialect.types import bytes_of
from texpr_mlir.targets.emit import entry_registers
from texpr_mlir.transforms.canonical.expand_triangles import MAX_UNROLLED

_SCHEDULE_IT = "build the program without `--no-schedule`"
_MAX_LOCAL_BYTES = 2**16  # Of a `{reg}` tensor in one thread, which spills to local memory.
_LEAST_REGISTERS = 32  # Of a thread, with as many threads as any multiprocessor runs.


def refuse_loose_work(function: func.FuncOp) -> None:
    """Whatever belongs to no kernel."""
    for op in (op for block in host_blocks(function) for op in statements(block)):
        if (isinstance(op, ParOp) and op.scope is None) or isinstance(op, GenericOp):
            raise error_at(op, "this loop is not bound to hardware", help=_SCHEDULE_IT)
        if isinstance(op, ops.BindOp) and op.is_fill:
            raise error_at(op, "this fill is not bound to hardware", help=_SCHEDULE_IT)
        allowed = isinstance(op, ParOp | ops.KernelOp | LetOp | ops.ShapeOp | ops.RequireOp | ops.SeqOp | scf.IfOp)
        if not allowed or not all(map(is_host_value, op.operands[isinstance(op, ops.ShapeOp) :])):
            raise error_at(op, "this stands outside every kernel, and the stub cannot carry it out", help=_SCHEDULE_IT)


def check_schedule(function: func.FuncOp) -> None:
    refuse_loose_work(function)
    for op in nested(function, (ParOp, ops.KernelOp, ops.BindOp)):
        if op.is_fill if isinstance(op, ops.BindOp) else isinstance(op, ops.KernelOp) or op.scope is None:
            what = "fill" if isinstance(op, ops.BindOp) else "loop"
            raise error_at(op, f"this {what} is not bound to hardware", help=_SCHEDULE_IT)
    for let in nested(function, LetOp):
        _check_level(let)
    for launch in outermost_pars(function):
        if not launch.threads:
            raise error_at(launch, "this loop does not say how many `threads` a block has", help=_SCHEDULE_IT)
        _check_unrolling(launch)
        for par in nested(launch, ParOp):
            _check_residents(par, launch)
            if par.scope is Scope.WARPGROUP:
                _check_roles(par, launch)
            if par.scope is Scope.BLOCK and not _has_roles(par, launch.cluster):
                raise error_at(par, f"a `block` loop needs one literal extent, and this cluster has {launch.cluster}")
        if launch.cluster > 1 and not target_of(launch).has_clusters:
            raise error_at(launch, f"{target_of(launch).name} has no clusters", help="build for `--arch sm_90a`")
        for op in nested(launch, ops.RegistersOp):
            if team_around(op).scope is not Scope.WARPGROUP or not target_of(op).register_budgets:
                raise error_at(op, "a budget of registers needs a `warpgroup` loop, on sm_90a")


def _check_level(let: LetOp) -> None:
    name, type_, inside = buffer_name(let.result), let.result.type, bool(pars_around(let))
    if let.level is None or (let.level is Level.GLOBAL) == inside:
        raise error_at(let, f"`{name}` has no level of memory that it can have here", help=_SCHEDULE_IT)
    if inside and not type_.has_static_shape:
        message = f"`{name}` cannot be `{{{let.level}}}`, because its extents are not known when it is built"
        raise error_at(let, message, help="fix its sizes with `-D`, or leave the level out")
    if let.level is Level.SHARED and team_of(let) is None:
        message = f"`{name}` cannot be `{{shared}}` here, because it belongs to one thread"
        raise error_at(let, message, help="declare it in the outermost `par`, or leave the level out")
    size_bytes = bytes_of(let.result)
    if let.level is Level.REG and team_of(let) is None and size_bytes > _MAX_LOCAL_BYTES:
        raise error_at(let, f"`{name}` takes {size_bytes} bytes, and a thread can hold {_MAX_LOCAL_BYTES}")


def _check_unrolling(launch: ParOp) -> None:
    for loop in reversed(nested(launch, ops.SeqOp)):
        if loop.unroll and (size := unrolled_size(loop)) > MAX_UNROLLED:
            raise error_at(loop, f"unrolling this loop gives {size} ops, and the limit is {MAX_UNROLLED}")


def _check_residents(par: ParOp, launch: ParOp) -> None:
    if (count := choice_of(par, "resident")) is None:
        return
    if par != launch:
        raise error_at(par, "`@resident` stands beside `@grid` or `@cluster`")
    most = target_of(launch).registers // (_LEAST_REGISTERS * launch.threads)
    if count not in range(1, most + 1):
        raise error_at(par, f"`@resident` takes from 1 to {most} blocks of {launch.threads} threads")


def _has_roles(par: ParOp, most: int) -> bool:
    return not len(par.operands) and len(par.extents) == 1 and 1 <= par.extents[0] <= most


def _check_roles(par: ParOp, launch: ParOp) -> None:
    count = launch.threads // WARPGROUP_THREADS
    if not _has_roles(par, count):
        raise error_at(par, f"a `warpgroup` loop needs one literal extent, and this block has {count} warpgroups")
    budgets = dict.fromkeys(range(count), entry_registers(launch))
    for op in nested(par, ops.RegistersOp):
        budgets.update(dict.fromkeys(roles_reaching(op, par), op.count.value))
    if (asked := sum(budgets.values())) > (held := entry_registers(launch) * count):
        raise error_at(par, f"the roles' budgets add up to {asked} registers a thread, and the block has {held}")
