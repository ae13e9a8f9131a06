"""Let the kernels that fill a temporary write straight to where a loop would copy it, at a place that comes from data.

    texpr.par ... { new[%d] = ... }                                   texpr.par ... {
    texpr.par (%d) in (64) { cache[position[], %d] = new[%d] }   =>     %box = cache[position[], 0 for 64]
                                                                        %box[%d] = ...
                                                                      }

A place that is out of bounds is reported as the copy would have reported it.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_to
from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect.buffers import tensors_behind
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import ParOp, defining_op
from texpr_mlir.dialect.scopes import launch_of, outermost_pars
from texpr_mlir.dialect.traverse import erase_unused, is_defined_in, is_within, statement_in, users_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.placed_writes import PlacedWrite, as_placed_write
from texpr_mlir.transforms.edits.rewriting import hoist, ops_from


def write_in_place(function: func.FuncOp) -> None:
    for loop in outermost_pars(function):
        if (write := as_placed_write(loop)) is None:
            continue
        if (tensor := write.temporary_in(defining_op(write.bind.value))) is None:
            continue
        users = [user for user in users_of(tensor) if not is_within(user, loop)]
        if (reason := _decline(write, tensor, users)) is not None:
            journal.note(loop, f"`{buffer_name(tensor)}` is copied to its place, because {reason}")
            continue
        for launch in dict.fromkeys(map(launch_of, users)):
            with ir.InsertionPoint.at_block_begin(launch.body), launch.location:
                box = write.window_like(tensor)
            for user in (user for user in users if is_within(user, launch)):
                user.operands[list(user.operands).index(tensor)] = box
        journal.note(loop, f"the kernel that computes `{buffer_name(tensor)}` writes it straight to its place")
        loop.erase()
        erase_unused(function)


def _decline(write: PlacedWrite, tensor: ir.Value, users: list[ir.OpView]) -> str | None:
    loop = write.loop
    if any(access.reads and access.op != defining_op(write.bind.value) for access in accesses_to(tensor)):
        return "something else reads it"
    writers = {statement_in(loop.operation.block, user) for user in users}
    earlier = ops_from(defining_op(tensor), loop)
    if not users or not all(isinstance(launch_of(user), ParOp) for user in users) or not writers.issubset(earlier):
        return "its kernel needs a tensor of its own"
    first = next(op for op in earlier if op in writers)
    reads, writes = effects_of(*ops_from(first, loop))
    sources = {behind for read in write.sources for behind in tensors_behind(read.base)}
    inside = slice_of(write.place, lambda value: not is_defined_in(value, loop))
    needed = [x for x in (*write.place, *(x for op in inside for x in op.operands)) if not is_defined_in(x, loop)]
    if not writes.isdisjoint(sources) or not hoist(needed, first):
        return "the place is not known when it is computed"
    if not (reads | writes).isdisjoint(tensors_behind(write.bind.base)):
        return f"`{buffer_name(tensors_behind(write.bind.base)[0])}` is in use until then"
    return None
