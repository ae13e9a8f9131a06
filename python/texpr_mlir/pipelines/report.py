"""Describe the kernels of a function. Their names and shared bytes are known once they are compiled."""

from mlir.dialects import func

from texpr_mlir.analysis.facts import branches_around
from texpr_mlir.analysis.products import kind_of
from texpr_mlir.dialect.buffers import level_of
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.layouts import layout_of
from texpr_mlir.dialect.ops import BindOp, ElemwiseOp, Kind, LetOp, Level, ParOp, defining_op
from texpr_mlir.dialect.places import imported_file, place_of
from texpr_mlir.dialect.scopes import outermost_pars
from texpr_mlir.dialect.structured import GenericOp, Structured, structured_in
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.pipelines.results import BufferReport, KernelReport, StatementReport
from texpr_mlir.targets.nvvm.shared_memory import total_bytes
from texpr_mlir.targets.rules.ranking import first_to_accept
from texpr_mlir.targets.rules.rule import via_of

_MOVERS = {
    (Level.GLOBAL, Level.SHARED): ("tma", "cp_async"),
    (Level.SHARED, Level.GLOBAL): ("tma",),
    (Level.SHARED, Level.REG): ("ldmatrix",),
    (Level.REG, Level.SHARED): ("stmatrix",),
}


def report_kernels(function: func.FuncOp, *, in_detail: bool) -> list[KernelReport]:
    """For each launch. The details need its layouts and instructions to have been inferred."""
    return [_kernel(launch, in_detail) for launch in outermost_pars(function)]


def _kernel(launch: ParOp, in_detail: bool) -> KernelReport:
    places = {(imported_file(op), at.line) for op in nested(launch, (BindOp, GenericOp)) if (at := place_of(op))}
    lines = tuple(sorted(line for file, line in places if file is None))
    imported = tuple(sorted((file, line) for file, line in places if file is not None))
    buffers = [_buffer(let) for let in nested(launch, LetOp) if in_detail and let.result.type.rank]
    statements = map(_statement, structured_in(launch) if in_detail else ())
    return KernelReport("", lines, imported, _guard(launch), launch.threads, 0, tuple(buffers), tuple(statements))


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
    room = (let.offset_bytes, total_bytes(let)) if let.level is Level.SHARED else (None, None)
    what = buffer_name(let.result), spelling, str(let.level), let.ring or 1
    return BufferReport(*what, str(layout) if layout else None, tuple(type_.shape), dtype_of(type_).size_bytes, *room)


def _is_made_for(name: str, statement: Structured) -> bool:
    """That a fill is no product says nothing, so only these rules give their reasons."""
    if (kind := kind_of(statement)) in ("product", "reduction"):
        return name in (("wgmma", "mma") if kind == "product" else ("shuffle",))
    sources = {*map(level_of, statement.inputs), *(level_of(read.base) for read in statement.gathers)}
    return any(name in _MOVERS.get((source, level_of(statement.output)), ()) for source in sources)


def _statement(statement: Structured) -> StatementReport:
    kind = kind_of(statement)
    sources = f" from {', '.join(map(buffer_name, statement.inputs))}" if statement.inputs else ""
    declined = [reason for reason in first_to_accept(statement)[1] if _is_made_for(reason.partition(":")[0], statement)]
    what = f"{kind} into {buffer_name(statement.output)}{sources}"
    return StatementReport(str(place_of(statement.op) or ""), what, via_of(statement.op) or "", tuple(declined))
