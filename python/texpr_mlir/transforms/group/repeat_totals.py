"""Let each row of a kernel take the totals of a short vector for itself, where that costs less than their launch.

    texpr.kernel { s() += x(c);  y(c) = x(c) / s() }           texpr.kernel {
    texpr.kernel { t(n) += w(n, c) * y(c) }              =>      s(n) += x(c);  y(n, c) = x(c) / s(n)
                                                                 t(n) += w(n, c) * y(n, c)
                                                               }

That is how a norm joins the matrix-vector product after it. The row's own loads are in flight meanwhile.
"""

import math

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in, accesses_to
from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import KernelOp, LetOp, defining_op, source_of
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.structured import IndexOp, Structured, build_structured, structured_in
from texpr_mlir.dialect.traverse import erase_unused, is_within, parent_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before, ops_from
from texpr_mlir.transforms.group.groups import SHORT_TERMS
from texpr_mlir.transforms.terms.algebra import below
from texpr_mlir.transforms.terms.costs import INSTRUCTIONS_PER_LAUNCH, work_of_one
from texpr_mlir.transforms.terms.footprints import main_dimension, runs_of
from texpr_mlir.transforms.terms.reading import Flow, flow_of


def repeat_totals(function: func.FuncOp) -> None:
    for kernel in [op for block in host_blocks(function) for op in block if isinstance(op, KernelOp)]:
        if not _totals_a_short_vector(kernel) or (reader := _only_reader(kernel)) is None:
            continue
        with kernel.origin:
            own, flow = flow_of(kernel), flow_of(reader)
            if own is None or flow is None or not _fits(own, flow, reader) or _is_overwritten(kernel, reader):
                continue
        name, facts = buffer_name(structured_in(kernel)[-1].output), Facts(reader)
        work = sum(work_of_one(term) for term in below(own.roots) if term.dimensions)
        if work * math.prod(facts.interval(extent).high for extent in flow.extents) > INSTRUCTIONS_PER_LAUNCH:
            journal.note(kernel, f"`{name}` keeps its own kernel, because too many rows might repeat it")
        else:
            journal.note(kernel, f"each row of the kernel that reads `{name}` computes it again, which saves a launch")
            _join(kernel, reader, flow)
            erase_unused(function)


def _totals_a_short_vector(kernel: KernelOp) -> bool:
    statements = structured_in(kernel)
    totals = [statement for statement in statements if statement.reduced]
    if not totals or any(statement.rank > 1 for statement in statements):
        return False
    return isinstance(extent := totals[0].extents[0], int) and extent <= SHORT_TERMS


def _only_reader(kernel: KernelOp) -> KernelOp | None:
    """The one later kernel that uses what this one writes, if those are temporaries that both take whole."""
    readers = set[ir.OpView | None]()
    for tensor in {statement.output for statement in structured_in(kernel)}:
        let = defining_op(tensor)
        if not isinstance(let, LetOp) or let.level is not None or not _is_beside(let, kernel):
            return None
        for access in accesses_to(tensor):
            is_own = is_within(access.op, kernel)
            if access.buffer != tensor or access.is_gather or (access.writes and not is_own):
                return None
            readers |= set() if is_own else {parent_of(access.op)}
    reader = readers.pop() if len(readers) == 1 else None
    if not isinstance(reader, KernelOp) or not _is_beside(reader, kernel) or reader.is_before_in_block(kernel):
        return None
    return None if choice_of(reader, "tiled") or _carries_values(kernel) else reader


def _is_beside(op: ir.OpView, kernel: KernelOp) -> bool:
    return op.operation.block in (kernel.operation.block, kernel.body)


def _carries_values(kernel: KernelOp) -> bool:
    """Whether it reads one of its results before it has written it."""
    unwritten = {statement.output for statement in structured_in(kernel)}
    for statement in structured_in(kernel):
        if any(access.reads and access.root in unwritten for access in accesses_in(statement.op)):
            return True
        unwritten.discard(statement.output)
    return False


def _fits(own: Flow, flow: Flow, reader: KernelOp) -> bool:
    """Whether the reader has rows that lie along memory, and takes the vector along them."""
    if not flow.outer or flow.extents[len(flow.outer) :] != own.extents or not isinstance(flow.extents[-1], int):
        return False
    vectors = {store.target for store in own.stores if store.dimensions}
    maps = [m for s in structured_in(reader) for x, m in zip(s.operands, s.maps, strict=True) if x in vectors]
    return all(map_ == tuple(flow.inner) for map_ in maps) and main_dimension(runs_of(flow)) in flow.inner


def _is_overwritten(kernel: KernelOp, reader: KernelOp) -> bool:
    """Whether what the kernel reads changes before the reader has ended."""
    return not effects_of(kernel).reads.isdisjoint(effects_of(*ops_from(kernel, reader)[1:], reader).writes)


def _join(kernel: KernelOp, reader: KernelOp, flow: Flow) -> None:
    moved, readers, rows = structured_in(kernel), structured_in(reader), tuple(flow.outer)
    wide = dict[ir.Value, ir.Value]()
    with before(readers[0].op):
        for tensor in dict.fromkeys(statement.output for statement in moved):
            wide[tensor] = build.let_like(source_of(tensor, LetOp), [*flow.extents[: len(rows)], *extents_of(tensor)])

    def rebuild(statement: Structured, shift: int) -> None:
        maps = [
            (*(rows if operand in wide else ()), *(dimension + shift for dimension in map_))
            for operand, map_ in zip(statement.operands, statement.maps, strict=True)
        ]
        operands = [wide.get(operand, operand) for operand in statement.operands]
        build_structured(operands, maps, lambda x: statement.evaluate(x, lambda d: IndexOp(d + shift).result))

    for statement in moved:
        with ir.InsertionPoint(readers[0].op), statement.origin:
            rebuild(statement, len(rows))
    kernel.erase()
    for statement in readers:
        if not wide.keys().isdisjoint(statement.operands):
            with before(statement.op):
                rebuild(statement, 0)
            statement.op.erase()
