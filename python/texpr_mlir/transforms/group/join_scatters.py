"""Let a scatter compute what it scatters, and share its launch with the work on other parts of the same temporary.

k(t, h, d) = f(p(t, 2 + h, d))                 texpr.par (%t, %h, %d) in (%T, 2 + 1 + 1, 128) {
kc(slot(t), h, d) = k(t, h, d)                   if %h < 2 { q[%t, %h, %d] = f(p[%t, %h, %d]) }
vc(slot(t), h, d) = p(t, 3 + h, d)      =>       else if %h < 3 { kc[slot[%t], %h - 2, %d] = f(p[%t, %h, %d]) }
q(t, h, d) = f(p(t, h, d))                       else { vc[slot[%t], %h - 3, %d] = p[%t, %h, %d] }
                                               }
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in, accesses_to
from texpr_mlir.analysis.effects import effects_of
from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import is_function_of_sizes, is_read_from_memory
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.instructions import has_effects_by_hand
from texpr_mlir.dialect.ops import BindOp, Edge, KernelOp, Kind, LetOp, ParOp, SeqOp, Subscript, ViewOp
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import clone_all, erase_unused, is_defined_in, nested, replace, statement_in
from texpr_mlir.dialect.types import Index
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.branches import chain, compare
from texpr_mlir.transforms.edits.kernels import build_share, domain_of, own_buffers
from texpr_mlir.transforms.edits.rewriting import before, index_names, not_negative, ops_from

_MOST_JOINED = 8


def join_scatters(function: func.FuncOp) -> None:
    for block in host_blocks(function):
        for par in list(filter(_is_scatter, block)):
            for read in [op for op in par.body if isinstance(op, ViewOp) and not op.is_window]:
                _inline(read, par)
        pending = list(filter(_is_scatter, block))
        while pending:
            members = _neighbours(pending.pop())
            pending = [par for par in pending if par not in members]
            if len(members) > 1:
                _join(members)
    erase_unused(function)


def _is_scatter(op: ir.OpView) -> bool:
    if not isinstance(op, ParOp) or op.scope is not None or not op.extents or len(nested(op, (ParOp, SeqOp))) > 1:
        return False
    binds = nested(op, BindOp)
    is_plain = all(bind.combiner is None and not bind.is_fill for bind in binds) and not has_effects_by_hand(op)
    is_plain &= all(map(is_function_of_sizes, op.extents)) and not any(x.result.type.rank for x in nested(op, LetOp))
    return is_plain and any(is_read_from_memory(subscript.start) for bind in binds for subscript in bind.subscripts)


def _is_map(op: ir.OpView | None) -> bool:
    if not isinstance(op, KernelOp) or choice_of(op, "tiled"):
        return False
    ranks = {statement.rank for statement in structured_in(op)}
    is_plain = len(ranks) == 1 and not any(statement.reduced for statement in structured_in(op))
    return is_plain and all(map(is_function_of_sizes, domain_of(op)))


def _extents(op: ir.OpView) -> list[Index]:
    return op.extents if isinstance(op, ParOp) else domain_of(op)


def _inline(read: ViewOp, par: ParOp) -> None:
    """If a map makes a temporary just for this read, which takes each of its elements once."""
    let, block = let_of(read.base), par.operation.block
    is_own = [(s.start, s.edge) for s in read.subscripts] == [(index, Edge.INSIDE) for index in par.indices]
    if let is None or read.base != let.result or let.level is not None or not is_own:
        return
    writes = [access for access in accesses_to(read.base) if access.op != read]
    if len(writes) != 1 or writes[0].reads or writes[0].buffer != read.base:
        return
    kernel = statement_in(block, writes[0].op)
    if kernel is None or not _is_map(kernel) or not kernel.is_before_in_block(par):
        return
    statements, own = structured_in(kernel), own_buffers(kernel)
    results = [statement for statement in statements if statement.output not in own]
    if len(results) > 1 or results[0].maps[-1] != tuple(range(results[0].rank)):
        return
    in_the_way = effects_of(kernel).shared_with(effects_of(*ops_from(kernel, par)[1:], par)) - {read.base}
    if all(map(same, domain_of(kernel), par.extents)) and not in_the_way:
        let.move_before(kernel.body.operations[0])
        with before(read):
            parts = build_share(kernel, [Subscript(index) for index in par.indices])
            replace(read, build.read(parts[[s.op for s in statements].index(results[0].op)].output))
        kernel.erase()


def _neighbours(last: ParOp) -> list[ir.OpView]:
    """The maps and scatters just before it that can run beside it, and it, in order."""

    def temporaries(op: ir.OpView) -> set[ir.Value]:
        roots = (access.root for access in accesses_in(op) if access.reads)
        return {root for root in roots if let_of(root) is not None and not is_defined_in(root, op)}

    members = [last]
    for op in reversed([op for op in last.operation.block if op.is_before_in_block(last) and accesses_in(op)]):
        if not (_is_scatter(op) or _is_map(op)) or _axis_of([op, *members]) is None or len(members) == _MOST_JOINED:
            break
        if temporaries(op).isdisjoint(temporaries(last)) or effects_of(op).shared_with(effects_of(*members)):
            break
        members.insert(0, op)
    return members


def _axis_of(members: Sequence[ir.OpView]) -> int | None:
    """That along which they can lie end to end, as their other extents are the same."""
    first, *others = map(_extents, members)
    if any(len(own) != len(first) for own in others):
        return None
    axes = {axis for own in others for axis in range(len(own)) if not same(own[axis], first[axis])}
    return None if len(axes) > 1 else max(axes, default=0)


def _join(members: Sequence[ir.OpView]) -> None:
    last, axis = members[-1], _axis_of(members) or 0
    journal.note(last, f"this scatter shares its launch with {len(members) - 1} more parts of what it reads")
    with before(last):
        starts: list[Index] = [0]
        for member in members:
            starts.append(indices.add(starts[-1], not_negative(_extents(member)[axis], Facts(last))))
        par = build.par([starts[-1] if n == axis else own for n, own in enumerate(last.extents)], index_names(last))
        with ir.InsertionPoint(par.body):
            tests = [*(compare(Kind.LT, par.indices[axis], end) for end in starts[1:-1]), True]
            for member, start in chain(zip(tests, zip(members, starts, strict=False), strict=True)):
                point = [indices.sub(index, start) if n == axis else index for n, index in enumerate(par.indices)]
                if isinstance(member, ParOp):
                    clone_all(list(member.body), dict(zip(member.indices, map(build.index, point), strict=True)))
                else:
                    build_share(member, list(map(Subscript, point)))
    for member in members:
        member.erase()
