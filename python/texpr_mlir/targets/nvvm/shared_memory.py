"""How much of a block's shared memory each `let` takes."""

import math

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.roles import roles_reaching
from texpr_mlir.base.architectures import WARP_THREADS
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import InstructionOp, LetOp, Scope
from texpr_mlir.dialect.scopes import iterations_of, launch_of, team_around, team_of
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.layout.algebra import Axis, Layout

# A swizzle acts on addresses, and its widest pattern repeats after this many bytes.
SWIZZLE_ALIGNMENT_BYTES = 1024
MBARRIER_BYTES = 8


def round_up(size_bytes: int, alignment_bytes: int) -> int:
    return -(-size_bytes // alignment_bytes) * alignment_bytes


def alignment_bytes(let: LetOp, layout: Layout | None = None) -> int:
    layout = layout or layout_of(let.result)
    if layout is not None and layout.swizzle_bytes:
        return SWIZZLE_ALIGNMENT_BYTES
    is_box = any(
        isinstance(a.op, InstructionOp) and a.op.callee.value.startswith("tma_") for a in accesses_to(let.result)
    )
    return 128 if let.ring or is_box else 16  # For the copy engine, and for the widest load.


def slot_bytes(let: LetOp, layout: Layout | None = None) -> int:
    """Of one slot of one copy. `layout` stands for one that the `let` does not have yet."""
    layout = layout or layout_of(let.result)
    elements = math.prod(let.result.type.shape) if layout is None else layout.span(Axis.MEMORY)
    return round_up(elements * dtype_of(let.result.type).size_bytes, alignment_bytes(let, layout))


def owners(let: LetOp | InstructionOp) -> range:
    """The block's warpgroups or warps that each have their own copy of a `let`. A block's `let` has one copy."""
    team = team_of(let)
    if team is not None and team.scope is Scope.WARP:
        warps, count = launch_of(team).threads // WARP_THREADS, iterations_of(team)
        return range(warps if count is None or team_around(team).scope is Scope.WARPGROUP else min(count, warps))
    roles = roles_reaching(let, team) if team is not None and team.scope is Scope.WARPGROUP else [0]
    return range(min(roles), max(roles) + 1) if roles else range(0)


def total_bytes(let: LetOp, layout: Layout | None = None) -> int:
    return slot_bytes(let, layout) * (let.ring or 1) * len(owners(let))
