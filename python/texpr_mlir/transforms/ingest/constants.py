"""Read a dense constant as a tensor.

A bundle holds no data besides its kernels, so the elements become a tree of `select` on the position.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from math import prod

from mlir import ir, rewrite
from mlir.dialects import arith, func

from texpr_mlir.dialect import build, indices
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.types import Index, dtype_of
from texpr_mlir.transforms.ingest.values import Tensor

MAX_ELEMENTS = 1024


def dense_constant(op: ir.OpView) -> Tensor:
    attribute, shape, element = op.attributes["value"], op.result.type.shape, op.result.type.element_type
    hint = "pass the tensor as an argument"
    if not isinstance(attribute, ir.DenseElementsAttr):
        raise error_at(op, "`arith.constant` of a tensor is supported only with `dense<...>`", help=hint)
    if not prod(shape):
        return Tensor.filled(shape, build.constant(0, element))
    if attribute.is_splat:
        return Tensor.filled(shape, _scalar(attribute.get_splat_value(), element))
    if prod(shape) > MAX_ELEMENTS:
        message = f"`arith.constant` has {prod(shape)} elements, more than the limit of {MAX_ELEMENTS}"
        raise error_at(op, message, "one whose elements are all equal may have any number", help=hint)
    numbers = _elements(attribute, shape, element)
    return listed(shape, element, lambda position: _scalar(numbers[position], element))


def _scalar(attribute: ir.Attribute, element: ir.Type) -> ir.Value:
    dtype = dtype_of(element)
    if dtype.is_float or dtype.is_signed:
        return arith.ConstantOp(element, attribute).result  # As it is: a NaN keeps its bits.
    return build.constant(int(attribute.value), element)


def _elements(attribute: ir.Attribute, shape: Sequence[int], element: ir.Type) -> list[ir.Attribute]:
    """The bindings cannot index a constant of a narrow float type, but MLIR's folders can."""
    if not dtype_of(element).is_float:
        numbers = ir.DenseIntElementsAttr(attribute)
        return [ir.IntegerAttr.get(element, _as_signed(int(numbers[n]))) for n in range(len(numbers))]
    scratch = ir.Module.create()
    with ir.InsertionPoint(scratch.body):
        function = func.FuncOp("elements", ([], [element] * prod(shape)))
    with ir.InsertionPoint(function.add_entry_block()):
        whole = arith.ConstantOp(attribute.type, attribute).result
        reads = ([whole, *map(build.index, point)] for point in product(*map(range, shape)))
        end = func.ReturnOp([ir.Operation.create("tensor.extract", [element], operands).result for operands in reads])
    rewrite.apply_patterns_and_fold_greedily(scratch, rewrite.RewritePatternSet().freeze())
    return [value.owner.attributes["value"] for value in end.operands]


def _as_signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def listed(shape: Sequence[int], element: ir.Type, item: Callable[[int], ir.Value]) -> Tensor:
    """A tensor whose elements, in row-major order, `item` builds."""

    def choose(position: Index, first: int, end: int) -> ir.Value:
        if end - first == 1:
            return item(first)
        middle = (first + end) // 2
        lower, upper = choose(position, first, middle), choose(position, middle, end)
        return build.elemwise(Kind.SELECT, build.elemwise(Kind.LT, position, middle), lower, upper)

    def read(point: Sequence[Index]) -> ir.Value:
        return choose(flattened(point, shape), 0, prod(shape))

    return Tensor(shape, element, read).copied()


def flattened(point: Sequence[Index], extents: Sequence[Index]) -> Index:
    """A point's position in row-major order."""
    pairs = zip(point, extents, strict=True)
    return reduce(lambda total, pair: indices.add(indices.mul(total, pair[1]), pair[0]), pairs, 0)
