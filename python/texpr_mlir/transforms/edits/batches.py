"""Copy a loop's body for several iterations of one thread, with their reads first, so that those overlap."""

from collections.abc import Collection, Hashable, Sequence

from mlir import ir
from mlir.dialects import scf

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.liveness import is_always_written
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import root_of
from texpr_mlir.dialect.ops import Edge, Subscript, ViewOp
from texpr_mlir.dialect.traverse import ancestors, clone_all, is_defined_in, is_pure, is_within, nested

Values = dict[ir.Value, ir.Value]


def early_reads(loop: ir.OpView, written: Collection[ir.Value]) -> list[ViewOp]:
    """The reads that could be made for any index and under any condition, once padded."""

    def is_early(read: ViewOp) -> bool:
        if read.is_window or read.base != root_of(read.base) or read.base in written or is_defined_in(read.base, loop):
            return False
        around = [outer for outer in ancestors(read) if outer != loop and is_within(outer, loop)]
        sources = slice_of(read.operands, lambda value: not is_defined_in(value, loop))
        is_plain = all(map(is_pure, sources)) and all(isinstance(outer, scf.IfOp) for outer in around)
        return is_plain and all(s.edge is not Edge.CHECK for s in read.subscripts) and is_always_written(read.base)

    return list(filter(is_early, nested(loop, ViewOp)))


def alike(reads: Sequence[ViewOp]) -> list[list[ViewOp]]:
    """Early reads, with those of one element together."""
    groups: dict[Hashable, list[ViewOp]] = {}
    for read in reads:
        groups.setdefault((read.base, read.pad, *(poly_of(s.start) for s in read.subscripts)), []).append(read)
    return list(groups.values())


def read_early(read: ViewOp, loop: ir.OpView, values: Values) -> ir.Value:
    """Make one of those reads at the insertion point. `values` has the loop's indices."""
    own = dict(values)
    clone_all(slice_of(read.operands, lambda value: not is_defined_in(value, loop)), own)
    starts = [s.start if isinstance(s.start, int) else own.get(s.start, s.start) for s in read.subscripts]
    with read.location:
        return build.read(
            read.base, [Subscript(start, edge=Edge.PAD) for start in starts], read.pad and own.get(read.pad, read.pad)
        )


def copy_with(ops: Sequence[ir.OpView], values: Values, known: Values) -> None:
    """Copy ops to the insertion point, with `known` values in place of what some of their reads give."""
    for op in ops:
        if not len(op.regions) and len(op.results) == 1 and op.result in known:
            values[op.result] = known[op.result]
            continue
        [copy] = clone_all([op], values)
        for old, new in zip(nested(op, ViewOp), nested(copy, ViewOp), strict=True):
            if old.result in known:
                new.result.replace_all_uses_with(known[old.result])
