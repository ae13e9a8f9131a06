"""Take an axis of extent 1 out of a temporary that is broadcast along it, and out of the loops over it.

    s(r, u) +=! x(r, c) where u in 0:1            s(r) +=! x(r, c)
    y(r, c) = x(r, c) / s(r, 0)             =>    y(r, c) = x(r, c) / s(r)

A sum that keeps its dimension then shares a kernel with its readers.
"""

from mlir.dialects import func

from texpr_mlir.analysis.expressions import same
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.indices import is_literal
from texpr_mlir.dialect.ops import BindOp, Edge, LetOp, ParOp, ViewOp
from texpr_mlir.dialect.scopes import has_parallel_work, pars_around
from texpr_mlir.dialect.traverse import nested, users_of
from texpr_mlir.transforms.edits.redirects import redirect
from texpr_mlir.transforms.edits.rewriting import before, index_names, take_body


def drop_unit_axes(function: func.FuncOp) -> None:
    for let in reversed(nested(function, LetOp)):  # A loop that loses an index reads earlier ones at 0.
        if let.level is None and let.result.type.rank > 1 and 1 in let.result.type.shape and not pars_around(let):
            _squeeze(let)


def _squeeze(let: LetOp) -> None:
    extents, users = extents_of(let.result), users_of(let.result)
    if not all(isinstance(op, BindOp) or (isinstance(op, ViewOp) and not op.is_window) for op in users):
        return
    sides = zip(*(op.subscripts for op in users if op.subscripts), strict=True)
    units = [
        axis
        for axis, side in enumerate(sides)
        if is_literal(extents[axis], 1)
        and all(s.edge is Edge.INSIDE for s in side)
        and any(same(s.start, 0) for s in side)
    ]
    if not units:
        return
    with before(let):
        new = build.let_like(let, [extent for axis, extent in enumerate(extents) if axis not in units])
    loops = {loop: None for op in users for loop in pars_around(op) if loop.scope is None}
    for op in users:
        with before(op):
            redirect(op, new, [subscript for axis, subscript in enumerate(op.subscripts) if axis not in units])
    let.erase()
    for loop in loops:
        if len(loop.extents) == len(extents) and not has_parallel_work(loop):
            _shorten(loop, units)


def _shorten(loop: ParOp, units: list[int]) -> None:
    wide = [n for n, extent in enumerate(loop.extents) if n not in units or not is_literal(extent, 1)]
    if 0 < len(wide) < len(loop.extents):
        with before(loop):
            new = build.par([loop.extents[n] for n in wide], [index_names(loop)[n] for n in wide])
        take_body(loop, new.body, [new.indices[wide.index(n)] if n in wide else 0 for n in range(len(loop.extents))])
