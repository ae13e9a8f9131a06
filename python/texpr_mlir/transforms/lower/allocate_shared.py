"""Give each shared buffer an offset. Buffers that are never live together may have the same space.

%a = texpr.let shared        %a = texpr.let shared offset 0
(last use of %a)        =>   (last use of %a)
%b = texpr.let shared        %b = texpr.let shared offset 0
"""

from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.lifetimes import lifetimes
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import InstructionOp, LetOp, Level, ParOp, Scope
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import target_of, team_around, team_launches
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.targets.emit import shared_bytes_of
from texpr_mlir.targets.nvvm.shared_memory import alignment_bytes, round_up, total_bytes


def allocate_shared(function: func.FuncOp) -> None:
    for grid in team_launches(function):
        if lets := [let for let in nested(grid, LetOp) if let.level is Level.SHARED]:
            _allocate(grid, lets)


def _allocate(grid: ParOp, lets: list[LetOp]) -> None:
    lives = lifetimes(grid, lets)
    # The copy engine and other warps run ahead of the text, so what they use is live throughout,
    # as is what the user synchronises.
    lasting = {let for let in lets if let.ring or team_around(let).scope in (Scope.WARPGROUP, Scope.WARP)}
    lasting |= {
        let
        for let in lets
        if choice_of(let, "manual") or any(isinstance(a.op, InstructionOp) for a in accesses_to(let.result))
    }
    placed = [let for let in lets if let.offset is not None]
    for let in sorted((let for let in lets if let.offset is None), key=lambda let: -alignment_bytes(let)):
        taken = [other for other in placed if {let, other} & lasting or lives[let].overlaps(lives[other])]
        offset_bytes = 0
        for other in sorted(taken, key=lambda other: other.offset_bytes):
            if offset_bytes + total_bytes(let) > other.offset_bytes:
                end_bytes = round_up(other.offset_bytes + total_bytes(other), alignment_bytes(let))
                offset_bytes = max(offset_bytes, end_bytes)
        let.offset_bytes = offset_bytes
        placed.append(let)
    for let in lets:
        if let.offset_bytes % alignment_bytes(let):
            raise error_at(
                let, f"the offset of `{buffer_name(let.result)}` must be a multiple of {alignment_bytes(let)}"
            )
    needed_bytes, target = shared_bytes_of(grid)[1], target_of(grid)
    if needed_bytes > target.shared_bytes:
        largest = max(lets, key=total_bytes)
        raise error_at(
            largest,
            f"this block needs {needed_bytes} bytes of shared memory, and {target.name} has {target.shared_bytes}",
            f"`{buffer_name(largest.result)}` takes {total_bytes(largest)} of them",
            help="use smaller tiles, or fewer slots" if largest.ring else "use smaller tiles, or leave the level out",
        )
