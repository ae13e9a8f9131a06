"""The extents of a named op's operands and loops, and the conditions under which they agree."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.expressions import poly_of, same
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.buffers import extents_of, shape_op_of
from texpr_mlir.dialect.describe import describe
from texpr_mlir.dialect.named import Named, is_tensor, shape_of
from texpr_mlir.dialect.ops import Kind, LetOp, RequireOp, ViewOp, defining_op, split_indices
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.signature import as_argument
from texpr_mlir.dialect.types import DYNAMIC, Index, index_type
from texpr_mlir.transforms.edits.rewriting import recompute


def has_known_extents(buffer: ir.Value) -> bool:
    """Whether its type or our own ops give them."""
    if DYNAMIC not in shape_of(buffer):
        return True
    if isinstance(op := defining_op(buffer), LetOp | ViewOp):
        return True
    return op is None and as_argument(buffer) is not None and shape_op_of(buffer) is not None


def measure(value: ir.Value) -> list[Index]:
    """The extents of a scalar, a tensor or a buffer. Those that the dialect does not give are asked for."""
    shape = shape_of(value)
    if has_known_extents(value):
        return extents_of(value) if shape else []
    name = "tensor.dim" if is_tensor(value) else "memref.dim"
    return [
        ir.Operation.create(name, [index_type()], [value, build.index(axis)]).result if extent == DYNAMIC else extent
        for axis, extent in enumerate(shape)
    ]


def empty_tensor(extents: Sequence[Index], element: ir.Type) -> ir.Value:
    literals, values = split_indices(extents)
    return ir.Operation.create("tensor.empty", [ir.RankedTensorType.get(literals, element)], values).result


def in_shape_of(type_: ir.Type, extents: Sequence[Index]) -> list[Index]:
    """The extents as the type has them: its own literals, and values for the rest."""
    return [build.index(extent) if own == DYNAMIC else own for own, extent in zip(type_.shape, extents, strict=True)]


@dataclass
class _Pair:
    first: Index
    second: Index
    location: ir.Location


class Agreements:
    """Gathers extents that must be equal. Those that depend on more than sizes are left to the bounds checks."""

    def __init__(self) -> None:
        self._pairs: list[_Pair] = []

    def add(self, op: ir.OpView, first: Index, second: Index, message: str) -> None:
        """`message` is the error if they cannot be equal."""
        if (gap := (poly_of(first) - poly_of(second)).constant) is not None:
            if gap:
                raise error_at(op, message)
        elif is_function_of_sizes(first) and is_function_of_sizes(second):
            self._pairs.append(_Pair(first, second, op.location))

    def merge(self, sizes: list[ir.Value]) -> list[ir.Value]:
        """Use one of `sizes` for all those that must equal it, and give the ones that are then unused."""
        merged: dict[ir.Value, ir.Value] = {}

        def current(extent: Index) -> Index:
            while extent in merged:
                extent = merged[extent]
            return extent

        for pair in self._pairs:
            both = dict.fromkeys(_as_size(current(extent), sizes) for extent in (pair.first, pair.second))
            if len(both) == 2 and None not in both:
                kept, dropped = (sizes[position] for position in sorted(n for n in both if n is not None))
                dropped.replace_all_uses_with(kept)
                merged[dropped] = kept
        for pair in self._pairs:
            pair.first, pair.second = current(pair.first), current(pair.second)
        return list(merged)

    def require(self, function: func.FuncOp) -> None:
        """Make conditions of the launch, at the top of the function."""
        if not self._pairs:
            return
        stated = {op.message.value for op in function.entry_block if isinstance(op, RequireOp)}
        top = ir.InsertionPoint.at_block_begin(function.entry_block)
        for pair in self._pairs:
            left, right = describe(pair.first), describe(pair.second)
            if same(pair.first, pair.second) or stated & {f"{left} == {right}", f"{right} == {left}"}:
                continue
            stated.add(f"{left} == {right}")
            with top, pair.location:
                sides = [recompute(side, lambda _: False) for side in (pair.first, pair.second)]
                RequireOp(build.elemwise(Kind.EQ, *sides), f"{left} == {right}")


def _as_size(extent: Index, sizes: list[ir.Value]) -> int | None:
    return next((position for position, size in enumerate(sizes) if same(extent, size)), None)


def loop_extents(
    named: Named, shapes: list[list[Index]], output: list[Index] | None, agreements: Agreements | None = None
) -> list[Index]:
    """The extent of each of the op's indices, given those of its inputs and of what stands in `outs`."""

    def agree(index: str, first: tuple[str, Index], other: tuple[str, Index]) -> None:
        if agreements is not None:
            found = f"{describe(other[1])} in `{other[0]}` but {describe(first[1])} in `{first[0]}`"
            agreements.add(named.op, first[1], other[1], f"index `{index}` of `{named.op.name}` has extent {found}")

    if output is None and named.spec.needs_output:
        output = list(shape_of(named.target))  # The verifier has seen that it is static.
    return named.spec.infer_extents(shapes, output, lambda name, a, b: indices.apply(Kind[name.upper()], a, b), agree)
