"""Recognise a loop that fills a box whose place comes from data, such as the next entry of a cache."""

from dataclasses import dataclass

from mlir import ir

from texpr_mlir.analysis.expressions import leaves, poly_of
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of, tensors_behind
from texpr_mlir.dialect.ops import BindOp, LetOp, ParOp, Subscript, ViewOp, defining_op
from texpr_mlir.dialect.traverse import is_defined_in, is_pure
from texpr_mlir.transforms.edits.rewriting import hoisted


@dataclass(frozen=True)
class PlacedWrite:
    loop: ParOp
    bind: BindOp
    spans: list[bool]  # For each subscript: whether the loop's next index runs along it.
    sources: list[ViewOp]  # The reads that give the place.

    @property
    def place(self) -> list[ir.Value]:
        """What the box is found from."""
        return [self.bind.base, *(s.start for s in self.bind.subscripts if not isinstance(s.start, int))]

    def temporary_in(self, op: ir.OpView | None) -> ir.Value | None:
        """The tensor of the loop's own block, if `op` reads the iteration's own element of one."""
        if not isinstance(op, ViewOp) or op.is_window or not isinstance(let := defining_op(op.base), LetOp):
            return None
        is_own = [poly_of(s.start) for s in op.subscripts] == list(map(Poly.atom, self.loop.indices))
        is_whole = list(map(poly_of, extents_of(op.base))) == list(map(poly_of, self.loop.extents))
        is_plain = let.level is None and let.operation.block == self.loop.operation.block
        return op.base if is_own and is_whole and is_plain else None

    def window_like(self, tensor: ir.Value) -> ir.Value:
        """The box, at the insertion point, with the very extents of a tensor that is as large."""
        origin, extents = dict.fromkeys(self.loop.indices, 0), iter(extents_of(tensor))
        with self.bind.origin:
            subscripts = [
                Subscript(hoisted(s.start, self.loop, dict(origin)), next(extents) if spans else None, s.edge)
                for s, spans in zip(self.bind.subscripts, self.spans, strict=True)
            ]
            return build.window(hoisted(self.bind.base, self.loop), subscripts)


def as_placed_write(loop: ir.OpView) -> PlacedWrite | None:
    if not isinstance(loop, ParOp) or loop.scope is not None or not loop.extents or not len(loop.body.operations):
        return None
    *others, bind = loop.body
    if not isinstance(bind, BindOp) or bind.combiner is not None or bind.atomic or bind.is_fill:
        return None
    reads, targets = [op for op in others if not is_pure(op)], set(tensors_behind(bind.base))
    if not all(isinstance(op, ViewOp) and targets.isdisjoint(tensors_behind(op.base)) for op in reads):
        return None
    left, spans, offsets = list(loop.indices), list[bool](), [bind.base]
    for subscript in bind.subscripts:
        poly = poly_of(subscript.start)
        spans.append(bool(left) and poly.coefficient(left[0]) == 1)
        offsets += leaves(poly - Poly.atom(left.pop(0)) if spans[-1] else poly)
    behind = slice_of(offsets, lambda value: not is_defined_in(value, loop))
    varies = not set(loop.indices).isdisjoint([*offsets, *(operand for op in behind for operand in op.operands)])
    sources = [op for op in behind if not is_pure(op)]
    return None if left or varies or not sources else PlacedWrite(loop, bind, spans, sources)
