"""Move an elementwise statement into the hand-tiled kernel before it, to where that writes the statement's input.

    texpr.par grid ... { t[row + i, column + j] = acc[i, j] }          texpr.par grid ... {
    texpr.par (%m, %n) { y[m, n] = relu(t[m, n] + bias[n]) }     =>      y[row + i, column + j] = relu(acc[i, j] + ...)
                                                                       }

Nothing writes the tensor before the kernel, so an element that the kernel leaves out has no value to lose.
"""

from dataclasses import replace

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in, accesses_to
from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.invariance import is_invariant
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of, windows_over
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.hints import hint_of
from texpr_mlir.dialect.ops import BindOp, ConsumeOp, LetOp, ParOp, Subscript, ViewOp, defining_op
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.signature import Role, as_argument
from texpr_mlir.dialect.traverse import (
    ancestors,
    clone_all,
    erase_unused,
    is_defined_in,
    is_pure,
    nested,
    parent_of,
    statement_in,
    statements,
)
from texpr_mlir.transforms import journal
from texpr_mlir.transforms.rewriting import before


def join_epilogues(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        kernel: ParOp | None = None
        for op in [op for op in statements(block) if not isinstance(op, LetOp)]:
            store = _store_for(op, kernel) if kernel is not None and _is_elementwise(op) else None
            if kernel is not None and store is not None:
                _join(op, kernel, store)
            else:
                kernel = op if _is_tiled(op) else None


def _is_tiled(op: ir.OpView) -> bool:
    if not isinstance(op, ParOp):
        return False
    return op.scope is not None or (
        len(nested(op, ParOp)) > 1 and any(let.result.type.rank for let in nested(op, LetOp))
    )


def _is_elementwise(op: ir.OpView) -> bool:
    """Whether each subscript is an index over its whole dimension, or is the same in every iteration."""
    if not isinstance(op, ParOp) or op.scope is not None or not op.extents:
        return False
    for inner in op.body:
        is_read = isinstance(inner, ViewOp) and not inner.is_window
        if not is_read and not isinstance(inner, BindOp):
            if isinstance(inner, ViewOp) or not is_pure(inner):
                return False
            continue
        axes = [_axis_of(subscript, op) for subscript in inner.subscripts]
        for axis, subscript, extent in zip(axes, inner.subscripts, extents_of(inner.base), strict=False):
            if not (is_invariant(subscript.start, op) if axis is None else same(extent, op.extents[axis])):
                return False
        if is_read and inner.pad is not None:
            return False
        if not is_read and (inner.combiner is not None or inner.atomic or axes != list(range(len(op.extents)))):
            return False
    return True


def _axis_of(subscript: Subscript, loop: ParOp) -> int | None:
    return (
        None
        if isinstance(subscript.start, int) or subscript.start not in loop.indices
        else loop.indices.index(subscript.start)
    )


def _store_for(epilogue: ParOp, kernel: ParOp) -> BindOp | None:
    """The kernel's only access to the one tensor that passes between the two."""
    inside, outside = accesses_in(kernel), accesses_in(epilogue)
    written = {access.root for access in outside if access.writes}
    shared = [a for a in inside if a.root in {b.root for b in outside} and (a.writes or a.root in written)]
    if len(shared) != 1 or not isinstance(store := shared[0].op, BindOp) or len(windows_over(store.base)) > 1:
        return None
    tensor = root_of(store.base)
    argument, let = as_argument(tensor), defining_op(tensor)
    home = kernel.operation.block
    is_new = (
        argument.role is Role.OUT and tensor.owner == home
        if argument
        else let is not None and let.operation.block == home
    )
    earlier = [a for a in accesses_to(tensor) if a.op != store and not _follows(a.op, kernel)]
    is_plain = store.combiner is None and not store.atomic and not store.is_fill and hint_of(store, "via") is None
    reads = [access for access in outside if access.reads and access.root in {tensor, *written}]
    point = list(range(len(epilogue.extents)))
    is_pointwise = all(a.buffer == tensor and [_axis_of(s, epilogue) for s in a.op.subscripts] == point for a in reads)
    in_ring = any(isinstance(outer, ConsumeOp) for outer in ancestors(store))
    is_fed = bool(reads) and is_pointwise and not any(a.writes and a.root == tensor for a in outside[:-1])
    return store if is_new and not earlier and is_plain and is_fed and not in_ring else None


def _follows(op: ir.OpView, kernel: ParOp) -> bool:
    outer = statement_in(kernel.operation.block, op)
    return outer is not None and kernel.is_before_in_block(outer)


def _join(epilogue: ParOp, kernel: ParOp, store: BindOp) -> None:
    for op in [
        op for op in kernel.operation.block if kernel.is_before_in_block(op) and op.is_before_in_block(epilogue)
    ]:
        op.move_before(kernel)
    tensor, window = root_of(store.base), next(iter(windows_over(store.base)), None)
    with before(store):
        inner = iter(store.subscripts)
        # For each dimension of the tensor: the store's window, if it has one, and its subscript within that.
        cuts = (
            [(s, None if s.extent is None else next(inner)) for s in window.subscripts]
            if window
            else [(s, None) for s in inner]
        )
        mapping = {
            index: build.index(indices.add(outer.start, own.start) if own else outer.start)
            for index, (outer, own) in zip(epilogue.indices, cuts, strict=True)
        }

        def moved(op: BindOp | ViewOp) -> tuple[ir.Value, list[Subscript]]:
            parts = [
                (replace(s, start=mapping.get(s.start, s.start)), None) if axis is None else cuts[axis]
                for s, axis in ((s, _axis_of(s, epilogue)) for s in op.subscripts)
            ]
            outers, owns = [outer for outer, _ in parts], [own for _, own in parts if own]
            if not owns:
                return op.base, outers
            part = build.window(op.base, outers)
            if not any(is_defined_in(value, parent_of(store)) for value in part.owner.operands):
                part.owner.move_before(parent_of(store))  # So that the store's loop can still be a tile statement.
            return part, owns

        for op in epilogue.body:
            with op.location:
                if isinstance(op, BindOp):
                    build.bind(*moved(op), mapping.get(op.value, op.value))
                elif isinstance(op, ViewOp):
                    mapping[op.result] = store.value if op.base == tensor else build.read(*moved(op))
                else:
                    clone_all([op], mapping)
    journal.note(epilogue, f"this joins the kernel that writes `{buffer_name(tensor)}`")
    is_replaced = any(op.base == tensor for op in nested(epilogue, BindOp))
    epilogue.erase()
    if is_replaced or (as_argument(tensor) is None and len(accesses_to(tensor)) == 1):
        store.erase()
    erase_unused(kernel.operation.parent.opview)
