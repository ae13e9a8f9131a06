"""Give sizes a bound on each tensor of a `par` whose extent comes from data, so that its memory can be set aside.

    %n = max(%hi - %lo, 0)                 %n = min(max(%hi - %lo, 0), %T + 1)
    %t = texpr.let (%n)             =>     %t = texpr.let (%n)
    t = x[%lo for %n]                      t = x[%lo for %n]

A slice that is cut short by this still leaves its tensor, and is reported.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import poly_of, same
from texpr_mlir.analysis.invariance import is_read_from_memory
from texpr_mlir.dialect import indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import BindOp, Edge, ElemwiseOp, LetOp, ParOp, ViewOp
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import launch_of, pars_around
from texpr_mlir.dialect.traverse import erase_unused, nested, parent_of, statement_in
from texpr_mlir.dialect.types import Index, is_index
from texpr_mlir.transforms.edits.rewriting import before, scratch
from texpr_mlir.transforms.edits.upper_bounds import has_upper_bound, upper_bound


def bound_slices(function: func.FuncOp) -> None:
    lets = [let for let in nested(function, LetOp) if pars_around(let) and any(map(is_read_from_memory, let.operands))]
    for let in lets:
        for view in (*nested(launch_of(let), ViewOp), *nested(launch_of(let), BindOp)):
            for axis in range(len(view.subscripts)):
                if (length := _length(view, axis, let)) is not None and not _is_bounded(let):
                    _bound(length, extents_of(view.base)[axis], let)
        if not _is_bounded(let):
            message = f"the shape of `{buffer_name(let.result)}` depends on data, and no size bounds it"
            raise error_at(let, message, help="take the length of a slice, or a `min` with sizes")
    if lets:
        erase_unused(function)


def _is_bounded(let: LetOp) -> bool:
    with scratch(let):
        return all(has_upper_bound(extent, let) for extent in let.operands)


def _length(view: ViewOp | BindOp, axis: int, let: LetOp) -> Index | None:
    """How many neighbours are surely taken along an axis wherever the `let` is: by a window, or by a `par`."""
    subscript, holder = view.subscripts[axis], parent_of(view)
    if subscript.edge is Edge.PAD:
        return None
    if isinstance(view, ViewOp) and view.is_window:
        return None if statement_in(view.operation.block, let) is None else subscript.extent
    if not isinstance(holder, ParOp) or statement_in(holder.operation.block, let) is None:
        return None
    start = poly_of(subscript.start)
    runs = (n for i, n in zip(holder.indices, holder.extents, strict=True) if start.coefficient(i) == 1)
    return next(runs, None)


def _bound(length: Index, limit: Index, let: LetOp) -> None:
    with before(launch := launch_of(let)):
        if has_upper_bound(length, let) or not has_upper_bound(limit, let):
            return
        most = indices.add(upper_bound(limit, let), 1)
    for op in [op for op in nested(launch, ElemwiseOp) if is_index(op.result) and same(op.result, length)]:
        with ir.InsertionPoint.after(op), op.location:
            bounded = indices.minimum(op.result, most)
        if isinstance(bounded, ir.Value):
            op.result.replace_all_uses_except(bounded, bounded.owner.operation)
