"""Prove each subscript in bounds, or else forgive a partial tile, add a condition, refuse it or guard it.

texpr.view %a[%i]                   texpr.view %a[%i]
texpr.view %b[%i]                   texpr.view %b[%i], after texpr.require %fits, "N <= M"
texpr.view %a[%it * 64 + %i]   =>   texpr.view %a[%it * 64 + %i pad]
texpr.view %a[%from_data]           texpr.view %a[%from_data check]
"""

from functools import reduce
from typing import Any

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.bounds import Bounds, Verdict, bounds_of
from texpr_mlir.analysis.constraints import isl
from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.ops import BindOp, Edge, Kind, RequireOp, Subscript, ViewOp
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.traverse import first_statement, nested
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.edits.redirects import set_edges
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.overhang.absences import FORGIVEN

_MAX_ERRORS = 20
_MAX_LITERAL = 2**62  # In a condition, which the stub works out in 64 bits.
_MAX_TEXT = 60  # Characters of a condition in a message.
_ISL_KINDS = {
    "add": Kind.ADD,
    "sub": Kind.SUB,
    "mul": Kind.MUL,
    "min": Kind.MIN,
    "max": Kind.MAX,
    "div": Kind.DIV,
    "fdiv_q": Kind.DIV,
    "pdiv_q": Kind.DIV,
    "pdiv_r": Kind.REM,
    "zdiv_r": Kind.REM,
    "eq": Kind.EQ,
    "le": Kind.LE,
    "lt": Kind.LT,
    "ge": Kind.GE,
    "gt": Kind.GT,
    "and_": Kind.AND,
    "and_then": Kind.AND,
    "or_": Kind.OR,
    "or_else": Kind.OR,
}


def check_bounds(function: func.FuncOp) -> None:
    errors: dict[Diagnostic, None] = {}
    conditions: dict[tuple[str, tuple[ir.Value, ...]], tuple[Bounds, ir.OpView, str]] = {}
    for op in nested(function, (ViewOp, BindOp)):
        edges, written = [], op.subscripts
        for dimension, (subscript, extent) in enumerate(zip(written, extents_of(op.base), strict=False)):
            edges.append(Edge.INSIDE if subscript.edge is Edge.UNCHECKED else subscript.edge)
            if edges[-1] is not Edge.INSIDE or len(errors) == _MAX_ERRORS:
                continue
            bounds = bounds_of(op, subscript, extent, is_vouched=subscript.edge is Edge.UNCHECKED)
            if bounds.verdict is Verdict.ALWAYS_OUTSIDE:
                errors[_refusal(op, dimension, subscript, extent, bounds)] = None
            if subscript.edge is Edge.UNCHECKED:  # The user vouches for it, so only a certain fault is refused.
                continue
            is_required = bounds.verdict is Verdict.CONDITIONAL and not _may_overflow(bounds.condition)
            if is_required:
                key = bounds.condition.to_C_str(), tuple(bounds.sizes.values())
                conditions.setdefault(key, (bounds, op, _inside(subscript, extent)))
            if bounds.overhangs:
                edges[-1] = Edge.PAD
            elif bounds.verdict in (Verdict.UNKNOWN, Verdict.CONDITIONAL) and not is_required:
                edges[-1] = Edge.CHECK
        set_edges(op, edges)
        if forgiven := [n for n, edge in enumerate(edges) if edge is Edge.PAD and edge is not written[n].edge]:
            op.attributes[FORGIVEN] = ir.DenseI32ArrayAttr.get(forgiven)
    if errors:
        raise CompileError(errors)
    stated = {op.message.value for op in nested(function, RequireOp)}
    for bounds, op, inside in conditions.values():
        with before(first_statement(function)), op.location:
            condition = _build(bounds.condition, bounds.sizes)
            if (text := describe(condition)) not in stated:
                gist = describe(_build(bounds.gist, bounds.sizes))
                RequireOp(condition, next((own for own in (text, gist) if _is_short(own)), inside))
                stated.add(text)


def _is_short(text: str) -> bool:
    return len(text) <= _MAX_TEXT and "||" not in text


def _inside(subscript: Subscript, extent: Index) -> str:
    """What a condition says, in terms of the access and not of the sizes."""
    start, end = describe(subscript.start), describe(extent)
    if subscript.extent is None:
        return f"0 <= {start} < {end}"
    return f"0 <= {start} <= {end} - {describe(subscript.extent, 10)}"


def _refusal(op: ir.OpView, dimension: int, subscript: Subscript, extent: Index, bounds: Bounds) -> Diagnostic:
    assert bounds.example is not None
    index, length, sizes = bounds.example
    name, start = buffer_name(op.base), describe(subscript.start)
    what = f"index `{start}`" if subscript.extent is None else f"the slice from `{start}`"
    where = f"dimension {dimension} of `{name}`" if op.base.type.rank > 1 else f"`{name}`"
    given = ", ".join(f"{describe(size)} = {value}" for size, value in sizes.items())
    reads = isinstance(op, ViewOp)
    return Diagnostic(
        f"{what} is out of bounds for {where}, whose extent is {describe(extent)}",
        place_of(op),
        (f"{f'with {given}, ' if given else ''}it reaches {index}, and the extent is {length}",),
        "shorten the range, or guard the access with `if`" + (", or read it with `pad(..., 0)`" if reads else ""),
    )


def _may_overflow(expression: Any) -> bool:
    kinds = isl().ast_expr_type
    if expression.get_type() == kinds.int:
        return abs(int(expression.get_val().to_python())) > _MAX_LITERAL
    count = 0 if expression.get_type() == kinds.id else expression.get_op_n_arg()
    return any(_may_overflow(expression.get_op_arg(n)) for n in range(count))


def _build(expression: Any, sizes: dict[str, ir.Value]) -> Index:
    """An isl expression as ops."""
    kinds = isl().ast_expr_type
    if expression.get_type() == kinds.int:
        return int(expression.get_val().to_python())
    if expression.get_type() == kinds.id:
        return sizes[expression.get_id().get_name()]
    operands = [_build(expression.get_op_arg(n), sizes) for n in range(expression.get_op_n_arg())]
    if (name := expression.get_op_type().name) == "minus":
        return build.elemwise(Kind.NEG, operands[0])
    kind = _ISL_KINDS[name]
    return reduce(
        lambda a, b: indices.apply(kind, a, b) if kind in indices.FOLDS else build.elemwise(kind, a, b), operands
    )
