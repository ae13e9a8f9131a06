"""Give each `let` a level: registers if each element stays with one thread, else shared memory, else the workspace.

texpr.par grid_threads (%p) in (%B) {        %row = texpr.let global (%B, %M)
  %row = texpr.let (%M)                =>    texpr.par grid_threads (%p) in (%B) {
  %sum = texpr.let                             %own = texpr.view %row[%p, 0 for %M]
}                                              %sum = texpr.let reg
                                             }
"""

import math

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.invariance import is_read_from_memory
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name, name_of
from texpr_mlir.dialect.ops import KernelOp, LetOp, Level, ParOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import outermost_pars, pars_around, target_of, team_of
from texpr_mlir.dialect.traverse import erase_unused, is_within, nested, parent_of
from texpr_mlir.dialect.types import bytes_of
from texpr_mlir.layout.algebra import Layout
from texpr_mlir.targets.nvvm.shared_memory import SWIZZLE_ALIGNMENT_BYTES, total_bytes
from texpr_mlir.transforms.edits.redirects import replace_by_slice
from texpr_mlir.transforms.edits.rewriting import before, take_body
from texpr_mlir.transforms.edits.upper_bounds import has_upper_bound, upper_bound
from texpr_mlir.transforms.tiles.register_layouts import is_uniform, register_layouts
from texpr_mlir.transforms.tiles.tile_layouts import shared_layout

# Of one thread. What does not stay in its registers goes to its local memory, which is set aside for a whole GPU.
_MAX_PRIVATE_BYTES = 4096
_MAX_COPIES, _MAX_RAGGED_COPIES = 1024, 128


def place_buffers(function: func.FuncOp) -> None:
    for let in nested(function, LetOp):
        if not pars_around(let) and not isinstance(parent_of(let), KernelOp):
            if let.level not in (None, Level.GLOBAL):
                raise error_at(
                    let,
                    f"`{buffer_name(let.result)}` cannot be `{{{let.level}}}` here",
                    "it is declared outside every `par`, so it must outlast a kernel",
                    help="declare it inside the `par` that uses it, or leave the level out",
                )
            let.level = Level.GLOBAL
    for launch in outermost_pars(function):
        _place_in(launch)
    erase_unused(function)


def _size_bytes(let: LetOp) -> float:
    return bytes_of(let.result) if let.result.type.has_static_shape else math.inf


def _place_in(launch: ParOp) -> None:
    lets = nested(launch, LetOp)
    teams = dict.fromkeys(team for let in lets if (team := team_of(let)) is not None)
    in_registers = {
        tile for team in teams for tile, found in register_layouts(team).items() if isinstance(found, Layout)
    }

    def shared_bytes(let: LetOp) -> float:
        return _size_bytes(let) if _size_bytes(let) in (0, math.inf) else total_bytes(let, shared_layout(let))

    # Alignment can leave a gap before each tile.
    free_bytes = target_of(launch).shared_bytes - sum(shared_bytes(let) for let in lets if let.level is Level.SHARED)
    for let in lets:
        if let.level is not None:
            pass
        elif team_of(let) is None:
            let.level = Level.REG if _size_bytes(let) <= _MAX_PRIVATE_BYTES else Level.GLOBAL
        elif is_uniform(let) or let.result in in_registers:
            let.level = Level.REG
        elif (needed_bytes := shared_bytes(let) + SWIZZLE_ALIGNMENT_BYTES) <= free_bytes:
            let.level = Level.SHARED
            free_bytes -= needed_bytes
        else:
            let.level = Level.GLOBAL
    spilled = [let for let in lets if let.level is Level.GLOBAL]
    for par in reversed([par for par in nested(launch, ParOp) if any(is_within(let, par) for let in spilled)]):
        is_ragged = par == launch and any(is_read_from_memory(n) for let in spilled for n in let.operands)
        _cap_iterations(par, is_ragged=is_ragged)
    for let in spilled:
        _move_to_workspace(let)


def _cap_iterations(par: ParOp, *, is_ragged: bool) -> None:
    """Where data decides an extent, a fixed number of iterations share it, so that their memory can be set aside.

    Where it decides the size of that memory, each needs the most, so only as many have it as can run at once.
    """
    with before(par):
        open_ended = [is_ragged or not has_upper_bound(extent, par) for extent in par.extents]
        if not any(open_ended):
            return
        copies = _MAX_RAGGED_COPIES if is_ragged else _MAX_COPIES
        limit = copies if sum(open_ended) == 1 else math.isqrt(copies)
        extents = [indices.minimum(n, limit) if cap else n for n, cap in zip(par.extents, open_ended, strict=True)]
        capped = build.par_like(par, extents)
    block, point = capped.body, list(capped.indices)
    for axis in (axis for axis, cap in enumerate(open_ended) if cap):
        with ir.InsertionPoint(block), par.origin:
            loop = build.seq(point[axis], par.extents[axis], limit)
        block, point[axis] = loop.body, loop.index
    take_body(par, block, point)


def _move_to_workspace(let: LetOp) -> None:
    """Each iteration of the loops around it gets its own slice of one buffer."""
    pars, extents = pars_around(let)[::-1], extents_of(let.result)
    with before(pars[0]), let.location:
        bounds = [upper_bound(extent, let) for extent in (*(n for par in pars for n in par.extents), *extents)]
        whole = build.let(bounds, let.result.type.element_type, name_of(let.result), Level.GLOBAL)
    replace_by_slice(let, whole, [index for par in pars for index in par.indices])
