"""Move an elementwise statement into the hand-tiled kernel before it, to where that writes the statement's input.

    texpr.par grid ... { t[row + i, column + j] = acc[i, j] }          texpr.par grid ... {
    texpr.par (%m, %n) { y[m, n] = relu(t[m, n] + bias[n]) }     =>      y[row + i, column + j] = relu(acc[i, j] + ...)
                                                                       }

Nothing writes the tensor before the kernel, so an element that the kernel leaves out has no value to lose. If the
kernel stores through a ring, the statement goes to where that is filled.
"""

from dataclasses import replace
from functools import partial

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in, accesses_to
from texpr_mlir.analysis.effects import Effects
from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.invariance import is_invariant, slice_of
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of, windows_over
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.hints import hint_of, origin_of
from texpr_mlir.dialect.ops import BindOp, ConsumeOp, LetOp, ParOp, ProduceOp, Subscript, ViewOp, defining_op, source_of
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.signature import Role, as_argument
from texpr_mlir.dialect.traverse import (
    ancestors,
    clone_all,
    erase_unused,
    is_defined_in,
    is_pure,
    is_within,
    nested,
    parent_of,
    statement_in,
    statements,
)
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before, ops_from


def join_epilogues(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        kernel: ParOp | None = None
        for op in [op for op in statements(block) if not isinstance(op, LetOp)]:
            store = _store_for(op, kernel) if kernel is not None and _is_elementwise(op) else None
            if kernel is not None and store is not None and _can_join(op, store):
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
    is_index = not isinstance(subscript.start, int) and subscript.start in loop.indices
    return loop.indices.index(subscript.start) if is_index else None


def _store_for(epilogue: ParOp, kernel: ParOp) -> BindOp | None:
    """The kernel's only access to the one tensor that passes between the two."""
    inside, outside = accesses_in(kernel), accesses_in(epilogue)
    effects = Effects.of(outside)
    shared = [access for access in inside if Effects.of([access]).shared_with(effects)]
    if len(shared) != 1 or not isinstance(store := shared[0].op, BindOp) or len(windows_over(store.base)) > 1:
        return None
    tensor = root_of(store.base)
    argument, let = as_argument(tensor), defining_op(tensor)
    home = kernel.operation.block
    is_new = (
        argument.role is Role.OUT and tensor.owner == home
        if argument
        else isinstance(let, LetOp) and let.operation.block == home
    )
    earlier = [a for a in accesses_to(tensor) if a.op != store and not _follows(a.op, kernel)]
    is_plain = store.combiner is None and not store.atomic and not store.is_fill
    targets = {access.root for access in outside if access.writes}
    reads = [access for access in outside if access.reads and access.root in {tensor, *targets}]
    point = list(range(len(epilogue.extents)))
    is_pointwise = all(a.buffer == tensor and [_axis_of(s, epilogue) for s in a.op.subscripts] == point for a in reads)
    is_fed = bool(reads) and is_pointwise and not any(a.writes and a.root == tensor for a in outside[:-1])
    return store if is_new and not earlier and is_plain and is_fed else None


def _follows(op: ir.OpView, kernel: ParOp) -> bool:
    outer = statement_in(kernel.operation.block, op)
    return outer is not None and kernel.is_before_in_block(outer)


def _stage_writer(store: BindOp) -> BindOp | None:
    """What fills the ring, if the store only copies one that a `produce` just before has filled."""
    read, consume = defining_op(store.value), parent_of(parent_of(store))
    if not isinstance(consume, ConsumeOp) or not isinstance(read, ViewOp) or read.subscripts != store.subscripts:
        return None
    others = [access.op for access in accesses_to(read.base) if access.op != read]
    if len(others) != 1 or not isinstance(writer := others[0], BindOp) or not windows_over(store.base):
        return None
    siblings = statements(consume.operation.block)
    produce = parent_of(parent_of(writer))
    follows = isinstance(produce, ProduceOp) and siblings[: siblings.index(consume)][-1:] == [produce]
    is_plain = writer.combiner is None and not writer.is_fill and writer.base == read.base
    late = slice_of([store.base], partial(_is_ready, op=produce)) if follows else []
    return writer if follows and is_plain and all(map(is_pure, late)) else None


def _is_ready(value: ir.Value, op: ir.OpView) -> bool:
    source = defining_op(value)
    outer = None if source is None else statement_in(op.operation.block, source)
    return outer is None or outer.is_before_in_block(op)


def _can_join(epilogue: ParOp, store: BindOp) -> bool:
    """Through a ring, the result takes the place of the tensor, so nothing else may need that."""
    if not any(isinstance(outer, ConsumeOp) for outer in ancestors(store)):
        return hint_of(store, "via") is None
    tensor, binds = root_of(store.base), nested(epilogue, BindOp)
    if len(binds) != 1 or binds[0].base.type != tensor.type or _stage_writer(store) is None:
        return False
    is_private = as_argument(tensor) is None and all(
        a.op == store or is_within(a.op, epilogue) for a in accesses_to(tensor)
    )
    return is_private or binds[0].base == tensor


def _join(epilogue: ParOp, kernel: ParOp, store: BindOp) -> None:
    for op in ops_from(kernel, epilogue)[1:]:
        op.move_before(kernel)
    tensor, window = root_of(store.base), next(iter(windows_over(store.base)), None)
    journal.note(epilogue, f"this joins the kernel that writes `{buffer_name(tensor)}`")
    if (writer := _stage_writer(store)) is not None and window is not None:
        produce, early = parent_of(parent_of(writer)), dict[ir.Value, ir.Value]()
        with before(produce):
            clone_all(slice_of([store.base], partial(_is_ready, op=produce)), early)
        [bind] = nested(epilogue, BindOp)
        values = _Copier(epilogue, writer, source_of(early.get(store.base, store.base), ViewOp)).copy(tensor, but=bind)
        writer.operands[list(writer.operands).index(writer.value)] = values.get(bind.value, bind.value)
        with before(window):
            store.operands[list(store.operands).index(store.base)] = build.window(bind.base, window.subscripts)
        epilogue.erase()
    else:
        _Copier(epilogue, store, window).copy(tensor)
        is_replaced = any(op.base == tensor for op in nested(epilogue, BindOp))
        epilogue.erase()
        if is_replaced or (as_argument(tensor) is None and len(accesses_to(tensor)) == 1):
            store.erase()
    erase_unused(kernel.operation.parent.opview)


class _Copier:
    """Copies the epilogue to just before a write, for the element that this makes of `window`, or of the tensor."""

    def __init__(self, epilogue: ParOp, write: BindOp, window: ViewOp | None):
        self._epilogue, self._write, self._values = epilogue, write, dict[ir.Value, ir.Value]()
        inner = iter(write.subscripts)
        # For each dimension of the tensor: its subscript, and then the subscript within that if it is a slice.
        self._cuts = [(s, None if s.extent is None else next(inner)) for s in (window or write).subscripts]

    def copy(self, tensor: ir.Value, but: BindOp | None = None) -> dict[ir.Value, ir.Value]:
        values = self._values
        with before(self._write):
            for index, (outer, own) in zip(self._epilogue.indices, self._cuts, strict=True):
                values[index] = build.index(indices.add(outer.start, own.start) if own else outer.start)
            for op in (op for op in self._epilogue.body if but is None or op != but):
                with origin_of(op):
                    if isinstance(op, BindOp):
                        build.bind(*self._moved(op), values.get(op.value, op.value))
                    elif isinstance(op, ViewOp):
                        values[op.result] = self._write.value if op.base == tensor else build.read(*self._moved(op))
                    else:
                        clone_all([op], values)
        return values

    def _moved(self, op: BindOp | ViewOp) -> tuple[ir.Value, list[Subscript]]:
        parts = [
            (replace(s, start=self._values.get(s.start, s.start)), None) if axis is None else self._cuts[axis]
            for s, axis in ((s, _axis_of(s, self._epilogue)) for s in op.subscripts)
        ]
        outers, owns = [outer for outer, _ in parts], [own for _, own in parts if own]
        if not owns:
            return op.base, outers
        part, loop = build.window(op.base, outers), parent_of(self._write)
        if not any(is_defined_in(value, loop) for value in part.owner.operands):
            part.owner.move_before(loop)  # So that the loop can still be a tile statement.
        return part, owns
