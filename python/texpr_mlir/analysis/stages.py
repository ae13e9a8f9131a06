"""A function whose shapes depend on data runs in stages, and the stub reads back one size after each but the last.

`texpr.staged = [p, r]` says that its first `p` parameters are the caller's, and that the next `r` are its results. Then
come `stage: size` and `mut found: i64[]`. Of the rest, each `size` is what one stage leaves in `found`, and each tensor
passes from stage to stage. A size is 0 until it is found.
"""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.invariance import slice_of
from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import extents_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import Role, arguments_of
from texpr_mlir.dialect.types import Index, dtype_of, is_buffer, is_index


@dataclass(frozen=True)
class Stages:
    parameters: list[ir.Value]
    results: list[ir.Value]
    stage: ir.Value
    found: ir.Value
    sizes: list[ir.Value]
    kept: list[ir.Value]

    def known_from(self, index: Index) -> int:
        """The first stage that has all the sizes behind a value."""
        roots = [] if isinstance(index, int) else [index]
        used = {*roots, *(operand for op in slice_of(roots, lambda _: False) for operand in op.operands)}
        return max((number + 1 for number, size in enumerate(self.sizes) if size in used), default=0)

    def shaped_from(self, tensor: ir.Value) -> int:
        return max(map(self.known_from, extents_of(tensor)), default=0)


def stages_of(function: func.FuncOp) -> Stages | None:
    if (counts := choice_of(function, "staged")) is None:
        return None
    pairs = [(argument, value) for argument, value in arguments_of(function) if argument.role is not Role.EXTENT]
    values = [value for _, value in pairs]
    if isinstance(counts, tuple) and len(counts) == 2 and min(counts) >= 0 and sum(counts) + 2 <= len(values):
        given, (stage, found, *rest) = counts[0], values[sum(counts) :]
        results, sizes = values[given : sum(counts)], list(filter(is_index, rest))
        tensors = [*results, found, *(value for value in rest if value not in sizes)]
        are_written = all(argument.role in (Role.MUT, Role.OUT) for argument, value in pairs if value in tensors)
        origins = [argument.origin.argument for argument, _ in arguments_of(function) if argument.origin]
        are_given = all(function.arguments[origin] in values[:given] for origin in origins)
        holds_size = is_buffer(found) and (found.type.rank, dtype_of(found.type)) == (0, DType.I64)
        if are_written and are_given and is_index(stage) and holds_size:
            return Stages(values[:given], results, stage, found, sizes, tensors[len(results) + 1 :])
    note = "`@staged(p, r)` needs p parameters, r `mut` results, a `size`, a `mut i64[]`, then sizes and `mut` tensors"
    raise error_at(function, "the parameters are not those of a function in stages", note)
