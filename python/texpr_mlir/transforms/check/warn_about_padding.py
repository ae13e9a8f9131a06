"""Warn where the zeros that a partial tile reads beyond its tensor could change a reduction.

A padded value is followed through arithmetic and buffers, with the loop indices along which it is padded. It does no
harm if it stays 0 and is summed, or if the reduction does not run along those indices.
"""

from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import leaves, poly_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import BindOp, Edge, ElemwiseOp, Kind, ParOp, SeqOp, ViewOp, literal_of
from texpr_mlir.dialect.traverse import is_defined_in, nested
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms import journal

_KEEP_ZERO = frozenset(
    {Kind.CAST, Kind.NEG, Kind.ABS, Kind.ADD, Kind.SUB, Kind.MIN, Kind.MAX, Kind.OR, Kind.XOR, Kind.SQRT, Kind.TANH}
    | {Kind.SIN, Kind.ERF, Kind.EXPM1, Kind.LOG1P, Kind.SILU, Kind.GELU, Kind.GELU_TANH, Kind.FLOOR, Kind.ROUND}
)
_IGNORE_ZERO = frozenset({Kind.ADD, Kind.OR, Kind.XOR})


@dataclass(frozen=True)
class _Padded:
    """For a scalar, `along` holds loop indices; for a buffer, the numbers of its axes."""

    source: str
    along: frozenset[Any]
    is_zero: bool


def warn_about_padding(function: func.FuncOp) -> None:
    padded: dict[ir.Value, _Padded] = {}
    for op in nested(function, (ViewOp, ElemwiseOp, BindOp)):
        if isinstance(op, BindOp):
            _follow_bind(op, padded)
        elif found := (_follow_view if isinstance(op, ViewOp) else _follow_elemwise)(op, padded):
            padded[op.result] = found


def _loop_indices(index: Index) -> set[ir.Value]:
    arguments = (leaf for leaf in leaves(poly_of(index)) if isinstance(leaf, ir.BlockArgument))
    return {argument for argument in arguments if isinstance(argument.owner.owner.opview, ParOp | SeqOp)}


def _follow_view(op: ViewOp, padded: dict[ir.Value, _Padded]) -> _Padded | None:
    subscripts, base = op.subscripts, padded.get(op.base)
    # A pad that the user wrote always has a value.
    axes = {n for n, s in enumerate(subscripts) if s.edge is Edge.PAD and op.pad is None}.union(
        base.along if base else ()
    )
    if op.is_window:
        along = {
            n for n, axis in enumerate(a for a, s in enumerate(subscripts) if s.extent is not None) if axis in axes
        }
    else:
        along = {index for axis in axes for index in _loop_indices(subscripts[axis].start)}
    source = base.source if base else buffer_name(op.base)
    return _Padded(source, frozenset(along), not base or base.is_zero) if along else None


def _follow_elemwise(op: ElemwiseOp, padded: dict[ir.Value, _Padded]) -> _Padded | None:
    inputs = [padded[operand] for operand in op.operands if operand in padded]
    if not inputs or (op.kind is Kind.SELECT and op.operands[0] not in padded):  # A guard.
        return None
    zeros = [padded[operand].is_zero if operand in padded else literal_of(operand) == 0 for operand in op.operands]
    if op.kind in (Kind.MUL, Kind.AND, Kind.DIV):
        is_zero = zeros[0] if op.kind is Kind.DIV else any(zeros)
    else:
        is_zero = op.kind in _KEEP_ZERO and all(zeros)
    return _Padded(inputs[0].source, frozenset().union(*(value.along for value in inputs)), is_zero)


def _follow_bind(op: BindOp, padded: dict[ir.Value, _Padded]) -> None:
    if (value := padded.get(op.value)) is None:
        return
    axes = [_loop_indices(subscript.start) for subscript in op.subscripts]
    reduced = [i for i in value.along.difference(*axes) if not is_defined_in(op.base, i.owner.owner.opview)]
    guarded = op.operation.parent.name == "scf.if"
    if op.combiner is not None and reduced and not guarded and not (value.is_zero and op.combiner in _IGNORE_ZERO):
        journal.warn(
            op,
            f"the last, partial tile can change this reduction into `{buffer_name(op.base)}`",
            f"a read beyond the end of `{value.source}` gives 0, which takes part in it",
            help="read it with `pad(..., value)`, for a value that changes nothing, or guard the update with `if`",
        )
    if along := frozenset(n for n, axis in enumerate(axes) if axis & value.along):
        padded[op.base] = _Padded(value.source, along, value.is_zero)
