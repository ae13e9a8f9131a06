"""Take a loop or a branch apart, or take something out of it."""

from collections.abc import Collection, Iterable

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import LetOp, ParOp, SeqOp
from texpr_mlir.dialect.traverse import blocks_of, clone_all, is_defined_in, is_pure, move
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.rewriting import before, hoisted, index_names


def dissolve(holder: ir.OpView, side: int = 0) -> list[ir.OpView]:
    """Put the ops of one of its blocks in its place, and give them. A branch may lack side 1, its `else`."""
    ops = [op for block in blocks_of(holder)[side : side + 1] for op in block if not isinstance(op, scf.YieldOp)]
    for op in ops:
        op.move_before(holder)
    holder.erase()
    return ops


def write_out(loop: SeqOp) -> None:
    """Replace a loop with literal bounds by a copy of its body for each iteration."""
    with before(loop):
        for number in range(*loop.bounds):
            clone_all(list(loop.body), {loop.index: build.index(number)})
    loop.erase()


def make_parallel(loop: ParOp | SeqOp, outer: ParOp | SeqOp) -> None:
    """Put a `par` around `outer` in place of `loop`, which is `outer` itself or in a perfect nest under it."""
    with before(outer):
        ranges = [(0, extent, 1) for extent in loop.extents] if isinstance(loop, ParOp) else [loop.bounds]
        ranges = [[hoisted(bound, outer) for bound in bounds] for bounds in ranges]
        counts = [indices.cdiv(indices.sub(upper, lower), step) for lower, upper, step in ranges]
        par = build.par(counts, index_names(loop))
        with ir.InsertionPoint(par.body):
            for old, new, (lower, _, step) in zip(loop.body.arguments, par.indices, ranges, strict=True):
                old.replace_all_uses_with(build.index(indices.add(indices.mul(new, step), lower)))
    move([outer], par.body)
    dissolve(loop)


def dimensions_of(loop: ParOp, chosen: Collection[ir.Value]) -> tuple[list[Index], list[str]]:
    """The extents and the names for a new loop over some of its indices, in their order here."""
    axes = [axis for axis, index in enumerate(loop.indices) if index in chosen]
    return [loop.extents[axis] for axis in axes], [index_names(loop)[axis] for axis in axes]


def lift_out(values: Iterable[ir.Value], holder: ir.OpView) -> bool:
    """Move what computes `values` in `holder` before it, if that is only buffers, and invariant arithmetic."""
    needed = slice_of(values, lambda value: not is_defined_in(value, holder))
    varies = any(isinstance(x, ir.BlockArgument) and is_defined_in(x, holder) for op in needed for x in op.operands)
    if varies or not all(is_pure(op) or isinstance(op, LetOp) for op in needed):
        return False
    for op in needed:
        op.move_before(holder)
    return True
