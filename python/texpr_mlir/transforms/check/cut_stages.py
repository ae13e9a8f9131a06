"""Cut a function after each statement that finds a size, so that the stub can read it back and run the next stage.

    %t = texpr.let (%N)                  scf.if %stage == 0 {
    (write %t and %total)                  (write %t and %total); texpr.bind %found[] = total
    texpr.bind %found[] = total    =>    }
    %y = texpr.let (%count)              scf.if %stage == 1 { %y = texpr.let (%count); (read %t) }
    (read %t)

A tensor that several stages use becomes a `mut` parameter, and so does a result. What comes out is an ordinary
function, whose stages no pass can mix. `analysis/stages.py` describes its parameters.
"""

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.invariance import is_function_of_sizes, slice_of
from texpr_mlir.analysis.stages import Stages, stages_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import BindOp, Kind, LetOp, RequireOp, ShapeOp, ViewOp, defining_op
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import Argument, Role, arguments_of, set_signature
from texpr_mlir.dialect.traverse import clone_all, erase_unused, is_pure, move, nested, replace, statement_in, users_of
from texpr_mlir.dialect.types import is_buffer, is_index, scalar_type
from texpr_mlir.transforms.edits.rewriting import before


def cut_stages(function: func.FuncOp) -> None:
    stages = stages_of(function)
    if stages is None or users_of(stages.stage):
        return
    marks = [op for op in function.entry_block if isinstance(op, BindOp) and op.base == stages.found]
    if len(marks) != len(stages.sizes):
        raise error_at(function, "each size that a stage finds must be written once, outside all loops and branches")
    for mark in marks:
        _raise(mark, stages)
    for op in [op for op in function.entry_block if isinstance(op, RequireOp)]:
        if first := stages.known_from(op.condition):
            with before(op):
                op.operands[0] = build.elemwise(Kind.OR, build.elemwise(Kind.LT, stages.stage, first), op.condition)
    branches = _branches(function, stages, marks)
    for branch in branches:
        _own_values(branch, branches)
    erase_unused(function)
    _share_tensors(function, branches)


def _raise(mark: BindOp, stages: Stages) -> None:
    """The sooner the cut, the more statements share a stage with their readers, and can fuse with them."""
    block = mark.operation.block
    needed = slice_of(mark.operands, lambda v: is_buffer(v) or not _can_move(defining_op(v)))
    sources = {access.root for op in needed for access in accesses_in(op)} | {stages.found}
    used = {operand for op in (*needed, mark) for operand in op.operands}
    earlier = [op for op in block if op.is_before_in_block(mark) and op not in needed]
    blocking = [
        op
        for op in earlier
        if used.intersection(op.results)
        or isinstance(op, RequireOp | ShapeOp)
        or any(access.writes and access.root in sources for access in accesses_in(op))
    ]
    if blocking:
        last = blocking[-1]
        for op in [op for op in (*needed, mark) if last.is_before_in_block(op)]:
            op.move_after(last)
            last = op


def _can_move(op: ir.OpView | None) -> bool:
    return op is not None and (is_pure(op) or isinstance(op, ViewOp))


def _branches(function: func.FuncOp, stages: Stages, marks: list[BindOp]) -> list[ir.OpView]:
    """What is computed from the parameters' sizes and values alone stays above them."""
    *ops, end = function.entry_block
    groups, shared = [list[ir.OpView]()], set(function.arguments)
    for op in ops:
        if isinstance(op, RequireOp | ShapeOp) or (is_pure(op) and shared.issuperset(op.operands)):
            shared.update(op.results)
            continue
        groups[-1].append(op)
        groups += [[]] * (op in marks)
    with ir.InsertionPoint(end), function.location:
        tests = [build.elemwise(Kind.EQ, stages.stage, number) for number in range(len(groups))]
        branches = [build.branch(test) for test in tests]
    for branch, group in zip(branches, groups, strict=True):
        move(group, branch.then_block)
    return branches


def _own_values(branch: ir.OpView, branches: list[ir.OpView]) -> None:
    """Compute again what it needs of earlier stages, but keep in memory whatever came from there."""
    entry, earlier = branch.operation.block, branches[: branches.index(branch)]

    def is_foreign(value: ir.Value) -> bool:
        op = defining_op(value)
        return op is not None and not isinstance(op, LetOp) and statement_in(entry, op) in earlier

    users, copies = nested(branch), dict[ir.Value, ir.Value]()
    wanted = [operand for user in users for operand in user.operands if is_foreign(operand)]
    ops = slice_of(wanted, lambda value: not is_foreign(value) or not is_pure(value.owner.opview))
    with before(branch.then_block.operations[0]):
        for value in dict.fromkeys([*wanted, *(operand for op in ops for operand in op.operands)]):
            if is_foreign(value) and not is_pure(value.owner.opview):
                copies[value] = build.cast(build.read(_saved(value)), value.type)
        clone_all(ops, copies)
    for user in users:
        for position, operand in enumerate(user.operands):
            if operand in copies:
                user.operands[position] = copies[operand]


def _saved(value: ir.Value) -> ir.Value:
    op, type_ = value.owner.opview, scalar_type(DType.I64) if is_index(value) else value.type
    with ir.InsertionPoint.after(op), op.location:
        slot = build.let([], type_, "scalar")
        build.bind(slot, [], build.cast(value, type_))
    return slot


def _share_tensors(function: func.FuncOp, branches: list[ir.OpView]) -> None:
    entry = function.entry_block
    arguments = [Argument(a.name, Role.MUT) if a.role is Role.OUT else a for a, _ in arguments_of(function)]
    for let in [op for branch in branches for op in branch.then_block if isinstance(op, LetOp)]:
        homes = {statement_in(entry, user) for user in users_of(let.result)}
        if homes <= {statement_in(entry, let)}:
            continue
        name, extents = buffer_name(let.result), extents_of(let.result)
        if not all(map(is_function_of_sizes, extents)):
            raise error_at(let, f"`{name}` outlasts a cut of the program, so its shape must be made of sizes")
        while not name.isidentifier() or any(argument.name == name for argument in arguments):
            name = f"{name}_" if name.isidentifier() else "kept"
        arguments.append(Argument(name, Role.MUT))
        kept = entry.add_argument(let.result.type, let.location)
        with ir.InsertionPoint(branches[0]), let.location:
            build.shape(kept, extents)
        replace(let, kept)
    set_signature(function, arguments)
