"""Put every statement in a kernel: first around products (`regions.py`), and then by their rows (`groups.py`).

    %e = texpr.let (%R, %C)                  texpr.kernel {
    m(r) max= x(r, c)                          %e = texpr.let (%R, %C)
    e(r, c) = exp(x(r, c) - m(r))      =>      ...the three statements...
    z(r) += e(r, c)                          }

The statements of a kernel number their dimensions alike, with the reduced ones last. A buffer that only one kernel uses
moves into it, and scheduling keeps it in registers.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import copy_choices
from texpr_mlir.dialect.native import free_values
from texpr_mlir.dialect.ops import KernelOp, LetOp, defining_op
from texpr_mlir.dialect.scopes import host_blocks
from texpr_mlir.dialect.structured import IndexOp, Structured, build_structured
from texpr_mlir.dialect.traverse import erase_unused, move, nested, parent_of, users_of
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.branches import always
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.group.groups import Group, Numbering, groups_of
from texpr_mlir.transforms.group.inline_maps import forward_views, inline_maps
from texpr_mlir.transforms.group.regions import fuse_regions
from texpr_mlir.transforms.group.slice_products import slice_products
from texpr_mlir.transforms.group.take_picks import take_picks


def fuse(function: func.FuncOp) -> None:
    forward_views(function)
    for block in host_blocks(function):
        take_picks(block)
        slice_products(block)
        fuse_regions(block)
    erase_unused(function)
    inline_maps(function)
    for block in host_blocks(function):
        fuse_rows(block)


def fuse_rows(block: ir.Block, *, is_eager: bool = False) -> None:
    groups = [group for group in groups_of(block, is_eager=is_eager) if group.members]
    # All kernels take their places before any statement leaves its own.
    for group, kernel in [(group, _empty_kernel(group)) for group in groups]:
        _fill_kernel(kernel, group)


@contextmanager
def grouped() -> Iterator[list[KernelOp]]:
    """Put the statements that are built meanwhile into kernels, which it then lists."""
    holder, kernels = always(), list[KernelOp]()
    with build.inside(holder.then_block):
        yield kernels
    fuse_rows(holder.then_block, is_eager=True)
    kernels += nested(holder, KernelOp)
    for op in list(holder.then_block)[:-1]:
        op.move_before(holder)
    holder.erase()


def _empty_kernel(group: Group) -> KernelOp:
    statements = [statement for statement, _ in group.members]
    main = next((statement for statement in statements if statement.reduced), statements[-1])
    if group.reason:
        journal.note(group.anchor, group.reason)
    with before(group.anchor), main.origin:
        return build.with_body(KernelOp())


def _fill_kernel(kernel: KernelOp, group: Group) -> None:
    order = sorted(range(len(group.extents)), key=lambda dimension: dimension in group.inner)
    for statement, numbering in group.members:
        _hoist_operands(statement, kernel)
        move([statement.op], kernel.body)
        _renumber(statement, {own: order.index(dimension) for own, dimension in numbering.items()})
    for buffer in dict.fromkeys(statement.output for statement, _ in group.members):
        let = defining_op(buffer)
        if not isinstance(let, LetOp) or let.level is not None or let.operation.block != kernel.operation.block:
            continue
        if all(parent_of(user) == kernel for user in users_of(buffer)):
            let.move_before(kernel.body.operations[0])


def _hoist_operands(statement: Structured, kernel: KernelOp) -> None:
    """Buffers, windows and sizes that the statement uses may stand below its kernel."""

    def is_above(value: ir.Value) -> bool:
        op = defining_op(value)
        return op is None or op.operation.block != kernel.operation.block or op.is_before_in_block(kernel)

    for op in slice_of(free_values(statement.op), is_above):
        op.move_before(kernel)


def _renumber(statement: Structured, numbering: Numbering) -> None:
    if all(own == new for own, new in numbering.items()):
        return
    maps = [tuple(numbering[dimension] for dimension in map_) for map_ in statement.maps]
    with before(statement.op):
        new = build_structured(
            statement.operands, maps, lambda x: statement.evaluate(x, lambda d: IndexOp(numbering[d]).result)
        )
    copy_choices(statement.op, new.op)
    statement.op.erase()
