"""Join loops that write every k-th element of a tensor, each from its own start, into one that writes them all.

    texpr.par (%p) in (%P) { y[2 * %p] = a(%p) }             texpr.par (%q) in (2 * %P) {
    texpr.par (%p) in (%P) { y[2 * %p + 1] = b(%p) }   =>      y[%q] = select(%q % 2 == 0, a(%q / 2), b(%q / 2))
                                                             }

So are loops that write `y[p, 0]` and `y[p, 1]`. A thread that takes several neighbours knows which is which, so the
choice costs it nothing, and it stores whole vectors.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.expressions import Dimension, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import BindOp, Edge, Kind, ParOp, SeqOp, Subscript
from texpr_mlir.dialect.scopes import host_blocks, is_flat
from texpr_mlir.dialect.traverse import clone_all, erase_unused, nested, statements
from texpr_mlir.transforms.edits.rewriting import before, index_names

_MAX_STRIDE = 4


@dataclass(frozen=True)
class _Strand:
    """A loop whose one write has the last index `stride * i + start`, for its last `i`, or else just `start`."""

    loop: ParOp
    bind: BindOp
    key: tuple[object, ...]  # What strands of one tensor have in common.
    stride: int
    start: int
    has_own_axis: bool


def weave_loops(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        strands = [_as_strand(op) for op in statements(block)]
        while strands:
            first = strands[0]
            own = [s for s in strands[: first.stride] if s is not None and s.key == first.key] if first else []
            is_whole = first is not None and sorted(strand.start for strand in own) == list(range(first.stride))
            if is_whole:
                _weave(own)
            del strands[: len(own) if is_whole else 1]
    erase_unused(function)


def _as_strand(op: ir.OpView) -> _Strand | None:
    if not is_flat(op) or not op.extents or nested(op, SeqOp) or has_effects_by_hand(op):
        return None
    if not (work := statements(op.body)) or not isinstance(bind := work[-1], BindOp) or not bind.subscripts:
        return None
    *reads, write = accesses_in(op)
    if any(a.writes or a.root == write.root for a in reads) or bind.combiner is not None:
        return None
    if bind.base != root_of(bind.base) or any(subscript.edge is not Edge.INSIDE for subscript in bind.subscripts):
        return None
    numbers = {index: Poly.atom(Dimension(number)) for number, index in enumerate(op.indices)}
    *others, last = (index.substitute(lambda atom: numbers.get(atom, Poly.atom(atom))) for index in write.indices)
    has_own_axis, moving = last.constant is not None, Dimension(len(op.indices) - 1)
    stride = extents_of(bind.base)[-1] if has_own_axis else last.coefficient(moving)
    plain = list(numbers.values())[: None if has_own_axis else -1]
    if not isinstance(stride, int) or not 2 <= stride <= _MAX_STRIDE or others != plain:
        return None
    if not has_own_axis and last != Poly.atom(moving) * stride + last.offset:
        return None
    return _Strand(op, bind, (bind.base, stride, *map(poly_of, op.extents)), stride, last.offset, has_own_axis)


def _weave(strands: list[_Strand]) -> None:
    last = strands[-1]
    *outer, inner = extents = last.loop.extents
    with before(last.loop):
        woven = [*extents, last.stride] if last.has_own_axis else [*outer, indices.mul(inner, last.stride)]
        par = build.par(woven, [*index_names(last.loop), "strand"][: len(woven)])
        with ir.InsertionPoint(par.body):
            *point, which = par.indices
            if not last.has_own_axis:
                point, which = [*point, indices.div(which, last.stride)], indices.rem(which, last.stride)
            value = None
            for strand in strands:
                mapping = dict(zip(strand.loop.indices, point, strict=True))
                clone_all([op for op in strand.loop.body if op != strand.bind], mapping)
                own = mapping.get(strand.bind.value, strand.bind.value)
                is_own = build.elemwise(Kind.EQ, which, strand.start)
                value = own if value is None else build.elemwise(Kind.SELECT, is_own, own, value)
            with last.bind.origin:
                build.bind(last.bind.base, [Subscript(index) for index in par.indices], value)
    for strand in strands:
        strand.loop.erase()
