"""Give every tile in shared memory or spread over registers a layout.

    %at = texpr.let shared          %at = texpr.let shared layout "[128:64@mem] [64:1@mem] swizzle 128"
    %ct = texpr.let reg        =>   %ct = texpr.let reg layout "[4:1@warp, 2:2@reg, 8:4@lane] [...]"

An instruction fixes the layouts of its operands, and a register tile passes its layout on to those that it meets.
"""

from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.layouts import layout_of, set_layout
from texpr_mlir.dialect.ops import InstructionOp, LetOp, Level, Scope
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import team_of, threads_of
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.layout.algebra import THREAD_AXES, Axis, Layout
from texpr_mlir.layout.standard import row_major
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.tiles.feeds import suits_tensor_cores
from texpr_mlir.transforms.tiles.register_layouts import register_layouts
from texpr_mlir.transforms.tiles.tile_layouts import shared_layout


def infer_layouts(function: func.FuncOp) -> None:
    lets = nested(function, LetOp)
    for let in lets:
        if (layout := layout_of(let.result)) is not None:
            _check(let, layout)
            set_layout(let, layout)
        elif let.level is Level.SHARED and 0 not in let.result.type.shape and let.result.type.rank:
            set_layout(let, row_major(let.result.type.shape) if _is_addressed(let) else shared_layout(let))
    teams = dict.fromkeys(team for let in lets if let.level is Level.REG and (team := team_of(let)) is not None)
    found = {tile: layout for team in teams for tile, layout in register_layouts(team).items()}
    for let in lets:
        if let.level is Level.REG and let.result in found:
            if isinstance(layout_or_reason := found[let.result], Declined):
                message = f"`{buffer_name(let.result)}` cannot be in registers"
                raise error_at(let, message, layout_or_reason.reason, help="leave the level out, or make it `{shared}`")
            set_layout(let, layout_or_reason)


def _is_addressed(let: LetOp) -> bool:
    """Whether an instruction takes its address, and no tensor core has a wish of its own."""
    users = [access.op for access in accesses_to(let.result)]
    return any(isinstance(op, InstructionOp) for op in users) and not any(map(suits_tensor_cores, users))


def _check(let: LetOp, layout: Layout) -> None:
    name, team = buffer_name(let.result), team_of(let)
    if list(layout.shape) != let.result.type.shape:
        raise error_at(let, f"the layout of `{name}` has the shape {list(layout.shape)}, not {let.result.type.shape}")
    if let.level is Level.SHARED:
        fits = all(layout.span(axis) == 1 for axis in (Axis.REGISTER, *THREAD_AXES))
    elif team is None or let.level is not Level.REG or layout.swizzle_bytes or layout.span(Axis.MEMORY) > 1:
        fits = False
    else:
        counts = (WARP_THREADS, threads_of(team) // WARP_THREADS, team.cluster if team.scope is Scope.CLUSTER else 1)
        fits = all(count % layout.period(axis) == 0 for axis, count in zip(THREAD_AXES, counts, strict=True))
    if not fits:
        note = "a shared tile moves along `mem` alone, and a register tile divides the lanes and warps of its team"
        raise error_at(let, f"the layout of `{name}` does not suit its level", f"it is {layout}", note)
