"""Schedule once the products that differ only in their tensors, as those of a model's equal layers do.

    texpr.kernel { y = x * v }            texpr.seq 0 to 1 { texpr.kernel { y = x * v } } {twin = "0"}
    texpr.kernel { z = y * w }     =>     texpr.par grid () { texpr.instruction "twin" (y, w, z, x, v, y) }

Once the loop's body is scheduled, `restore_twins` copies it to each stand-in, with the tensors that this names.
"""

from collections.abc import Hashable

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import poly_of
from texpr_mlir.analysis.facts import Facts
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.analysis.liveness import is_always_written
from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.native import free_values
from texpr_mlir.dialect.ops import KernelOp, defining_op
from texpr_mlir.dialect.signature import as_argument, strides_of
from texpr_mlir.dialect.traverse import blocks_of, clone_all, is_pure, move, nested
from texpr_mlir.dialect.types import is_buffer
from texpr_mlir.transforms.choices import steering
from texpr_mlir.transforms.edits.nesting import dissolve
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.edits.stand_ins import stand_in_for, stand_ins

_NAME = "twin"


def set_twins_aside(function: func.FuncOp) -> None:
    kernels = [op for op in function.entry_block if isinstance(op, KernelOp) and choice_of(op, "tiled")]
    classes: dict[Hashable, list[tuple[KernelOp, list[ir.Value]]]] = {}
    for kernel in kernels if len(kernels) > 1 and not steering.is_steered() else ():
        key, tensors = _form_of(kernel)
        classes.setdefault(key, []).append((kernel, tensors))
    for number, ((first, given), *twins) in enumerate(own for own in classes.values() if len(own) > 1):
        with before(first):
            holder = build.seq(0, 1)
        holder.attributes[_NAME] = ir.StringAttr.get(str(number))
        move([first], holder.body)
        for twin, tensors in twins:
            stand_in_for(twin, _NAME, str(number), [*tensors, *given])


def restore_twins(function: func.FuncOp) -> None:
    holders = {op.attributes[_NAME].value: op for op in function.entry_block if _NAME in op.attributes}
    needs = {number: _computed_for(holder) for number, holder in holders.items()}
    for stand_in, number, op in stand_ins(function, _NAME) if holders else ():
        tensors = list(op.inputs)
        with ir.InsertionPoint(stand_in):
            mapping = dict(zip(tensors[len(tensors) // 2 :], tensors, strict=False))
            clone_all([*needs[number], *holders[number].body], mapping)
        stand_in.erase()
    for holder in holders.values():
        dissolve(holder)


def _computed_for(holder: ir.OpView) -> list[ir.OpView]:
    """The pure ops outside it whose results it uses."""
    return slice_of(free_values(holder), lambda value: (op := defining_op(value)) is None or not is_pure(op))


def _form_of(kernel: KernelOp) -> tuple[Hashable, list[ir.Value]]:
    """All that its schedule depends on, its places in the source included, and the tensors that it leaves open."""
    numbers, tensors, facts = dict[ir.Value, Hashable](), list[ir.Value](), Facts(kernel)

    def number_of(value: ir.Value) -> Hashable:
        if value not in numbers and is_buffer(value):
            known = facts.alignment_bytes(value), as_argument(value) is None, is_always_written(value)
            numbers[value] = len(numbers), value.type, *map(poly_of, extents_of(value)), *known, *strides_of(value)
            tensors.append(value)
        return numbers.get(value, value)

    form: list[Hashable] = []
    for op in (*_computed_for(kernel), *(inside := nested(kernel))):
        attributes = tuple(dict(op.attributes).values()), tuple(dict(op.attributes))
        form.append((op.operation.name, *attributes, *map(number_of, op.operands), *(x.type for x in op.results)))
        for value in (*op.results, *(argument for block in blocks_of(op) for argument in block.arguments)):
            numbers[value] = len(numbers)
    sizes = [len(block.operations) for op in inside for block in blocks_of(op)]
    return (*form, *sizes, *(str(op.location) for op in inside if not is_pure(op))), tensors
