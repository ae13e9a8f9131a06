"""The parameters of a function that the variants of a tile kernel share."""

from mlir import ir

from texpr_mlir.analysis.accesses import accesses_in
from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.dialect import native
from texpr_mlir.dialect.ops import ParOp, literal_of
from texpr_mlir.dialect.scopes import pars_around
from texpr_mlir.dialect.traverse import is_pure
from texpr_mlir.dialect.types import is_buffer, is_index


def needs_constants(op: ir.OpView) -> bool:
    """Whether it is host code that takes the size of some kernel's tiles, as a count of them does."""
    return (
        is_pure(op)
        and not pars_around(op)
        and any("spelled" in own.attributes for own in slice_of(op.results, is_buffer))
    )


def counting_ops(kernel: ParOp) -> list[ir.OpView]:
    """Those that are printed with the kernel, as they need its constants."""
    return slice_of(native.free_values(kernel), lambda value: not needs_constants(value.owner.opview))


def free_values(kernel: ParOp) -> list[ir.Value]:
    """What it takes from the code around it: tensors first, each kind in the order of its use."""
    counting = counting_ops(kernel)
    used = dict.fromkeys([*(value for op in counting for value in op.operands), *native.free_values(kernel)])
    own = [value for value in used if literal_of(value) is None and not any(value in op.results for op in counting)]
    return sorted(own, key=lambda value: not is_buffer(value))


def parameter_for(value: ir.Value, name: str, kernel: ParOp) -> str:
    if not is_buffer(value):
        return f"{name}: size" if is_index(value) else name
    return "mut " * any(access.writes and access.root == value for access in accesses_in(kernel)) + name
