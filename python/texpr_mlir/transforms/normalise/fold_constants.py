"""Make literals of the indices and extents whose values are known, so that tiles have static types.

%n = texpr.elemwise add %c64, %c2         %t = texpr.let : memref<66xf32>
%t = texpr.let (%n) : memref<?xf32>   =>
"""

from collections.abc import Sequence
from dataclasses import replace as with_fields

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect import build, indices, ops
from texpr_mlir.dialect.attributes import copy_choices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.ops import Subscript, labels_of, literal_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.spelling import subscripts_of
from texpr_mlir.dialect.traverse import erase_unused, nested, replace
from texpr_mlir.dialect.types import Index, is_index
from texpr_mlir.transforms.edits.redirects import redirect
from texpr_mlir.transforms.edits.rewriting import before, take_body


def fold_constants(function: func.FuncOp) -> None:
    known: dict[ir.Value, Poly] = {}
    for op, number in [(op, _value_of(op, known)) for op in nested(function, ops.ElemwiseOp)]:
        if number is not None:
            with before(op):
                replace(op, build.constant(number, op.result.type))
    for op in nested(function, (ops.ParOp, ops.SeqOp, ops.LetOp, ops.ViewOp, ops.BindOp)):
        if any(is_index(operand) and isinstance(_literal(operand), int) for operand in op.operands):
            with before(op):
                _rebuild(op)
    for op in nested(function, ops.RequireOp):
        if literal_of(op.condition) == 0:
            raise error_at(op, f"the condition `{op.message.value}` is false")
        if literal_of(op.condition) == 1:
            op.erase()
    erase_unused(function)


def _literal(index: Index) -> Index:
    number = None if isinstance(index, int) else literal_of(index)
    return number if isinstance(number, int) else index


def _value_of(op: ops.ElemwiseOp, known: dict[ir.Value, Poly]) -> int | None:
    if op.kind in indices.TESTS and is_index(op.operands[0]):
        gap = (poly_of(op.operands[0], known) - poly_of(op.operands[1], known)).constant
        return None if gap is None else indices.TESTS[op.kind](gap, 0)
    return poly_of(op.result, known).constant if is_index(op.result) else None


def _folded(subscripts: Sequence[Subscript]) -> list[Subscript]:
    def extent_of(subscript: Subscript) -> Index | None:
        extent = None if subscript.extent is None else _literal(subscript.extent)
        return 0 if isinstance(extent, int) and extent < 0 else extent

    return [with_fields(s, start=_literal(s.start), extent=extent_of(s)) for s in subscripts]


def _rebuild(op: ir.OpView) -> None:
    if isinstance(op, ops.ParOp):
        par = build.par_like(op, [_literal(extent) for extent in op.extents])
        take_body(op, par.body, par.indices)
    elif isinstance(op, ops.SeqOp):
        lower, upper, step = map(_literal, op.bounds)
        if isinstance(step, int) and step < 1:
            raise error_at(op, f"a loop needs a positive step, not {step}")
        seq = build.seq(lower, upper, step, *labels_of(op)[:1], until=op.until, unroll=op.unroll)
        copy_choices(op, seq)
        take_body(op, seq.body, [seq.index])
    elif isinstance(op, ops.LetOp):
        extents = [s.extent for s in _folded([Subscript(0, extent) for extent in extents_of(op.result)])]
        replace(op, build.let_like(op, extents))
    else:
        redirect(op, op.base, _folded(subscripts_of(op) if isinstance(op, ops.ViewOp) else op.subscripts))
