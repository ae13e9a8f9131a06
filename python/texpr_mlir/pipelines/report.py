"""Describe the kernels of a function whose layouts and instructions have been inferred."""

from mlir.dialects import func

from texpr_mlir.analysis.facts import branches_around
from texpr_mlir.analysis.products import as_product
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import BindOp, ElemwiseOp, Kind, LetOp, ParOp, defining_op
from texpr_mlir.dialect.places import place_of
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.structured import GenericOp, Structured, structured_in
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.pipelines.results import BufferReport, KernelReport, StatementReport
from texpr_mlir.targets.emit import shared_bytes_of
from texpr_mlir.targets.rules import tma, wgmma
from texpr_mlir.targets.rules.ranking import first_to_accept
from texpr_mlir.targets.rules.rule import via_of
from texpr_mlir.transforms.lower.lower_to_nvvm import kernel_name


def report_kernels(function: func.FuncOp) -> tuple[KernelReport, ...]:
    return tuple(_kernel(kernel_name(function, n), launch) for n, launch in enumerate(outermost_pars(function)))


def _kernel(name: str, launch: ParOp) -> KernelReport:
    lines = {place.line for op in nested(launch, (BindOp, GenericOp)) if (place := place_of(op))}
    buffers = [_buffer(let) for let in nested(launch, LetOp) if let.result.type.rank]
    statements = map(_statement, structured_in(launch))
    return KernelReport(
        name,
        tuple(sorted(lines)),
        _guard(launch),
        launch.threads,
        shared_bytes_of(launch)[1],
        tuple(buffers),
        tuple(statements),
    )


def _guard(launch: ParOp) -> str | None:
    branches = list(branches_around(launch))[::-1]
    pending, terms = [condition for condition, holds in reversed(branches) if holds], []
    while pending:
        op = defining_op(condition := pending.pop())
        if isinstance(op, ElemwiseOp) and op.kind is Kind.AND:
            pending += reversed(list(op.operands))
        else:
            terms.append(describe(condition, precedence=2))
    if branches and not branches[-1][1]:
        terms.append("the guard before it fails")
    return " && ".join(terms) or None


def _buffer(let: LetOp) -> BufferReport:
    type_, layout = let.result.type, layout_of(let.result)
    spelling = f"{dtype_of(type_)}[{', '.join(map(str, type_.shape))}]"
    return BufferReport(
        buffer_name(let.result), spelling, str(let.level), let.ring or 1, str(layout) if layout else None
    )


def kind_of(statement: Structured) -> str:
    kind = "product" if as_product(statement) else "reduction" if statement.reduced else "map"
    return "fill" if statement.is_fill else "copy" if statement.is_copy else kind


def _statement(statement: Structured) -> StatementReport:
    kind = kind_of(statement)
    sources = f" from {', '.join(map(buffer_name, statement.inputs))}" if statement.inputs else ""
    # That a fill is no product says nothing, so only the rule that is made for such a statement gives its reason.
    relevant = {"product": wgmma.WGMMA.name, "copy": tma.TMA.name}.get(kind)
    declined = [reason for reason in first_to_accept(statement)[1] if relevant and reason.startswith(relevant)]
    what = f"{kind} into {buffer_name(statement.output)}{sources}"
    return StatementReport(str(place_of(statement.op) or ""), what, via_of(statement.op) or "", tuple(declined))
