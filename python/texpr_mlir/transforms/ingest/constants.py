"""Read a dense constant as a tensor.

A bundle holds no data besides its kernels, so the elements become a tree of `select` on the position.
"""

from collections.abc import Callable, Sequence
from math import prod

from mlir import ir
from mlir.dialects import arith

from texpr_mlir.base.dtypes import DType
from texpr_mlir.dialect import build
from texpr_mlir.dialect.native import raw_data
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.types import Index, dtype_of
from texpr_mlir.transforms.edits.rewriting import number_of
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
    numbers = _elements(attribute, element)
    return listed(shape, element, lambda position: _scalar(numbers[position], element))


def _scalar(attribute: ir.Attribute, element: ir.Type) -> ir.Value:
    dtype = dtype_of(element)
    if dtype.is_float or dtype.is_signed:
        return arith.ConstantOp(element, attribute).result  # As it is: a NaN keeps its bits.
    return build.constant(int(attribute.value), element)


def _elements(attribute: ir.Attribute, element: ir.Type) -> list[ir.Attribute]:
    """The bindings cannot index a constant of a narrow float type, so each element's bytes make a constant of one."""
    if dtype_of(element) is DType.BOOL:  # These are packed.
        return [ir.BoolAttr.get(bool(truth)) for truth in attribute]
    size_bytes, single = -(-dtype_of(element).bits // 8), ir.RankedTensorType.get([], element)
    data = raw_data(attribute, len(attribute) * size_bytes)
    parts = (data[start : start + size_bytes] for start in range(0, len(data), size_bytes))
    return [ir.DenseElementsAttr.get(part, type=single).get_splat_value() for part in parts]


def listed(shape: Sequence[int], element: ir.Type, item: Callable[[int], ir.Value]) -> Tensor:
    """A tensor whose elements, in row-major order, `item` builds."""

    def choose(position: Index, first: int, end: int) -> ir.Value:
        if end - first == 1:
            return item(first)
        middle = (first + end) // 2
        lower, upper = choose(position, first, middle), choose(position, middle, end)
        return build.elemwise(Kind.SELECT, build.elemwise(Kind.LT, position, middle), lower, upper)

    def read(point: Sequence[Index]) -> ir.Value:
        return choose(number_of(zip(point, shape, strict=True)), 0, prod(shape))

    return Tensor(shape, element, read).copied()
