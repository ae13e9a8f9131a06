"""Parameters with a layout. The caller passes the dense array that holds such a tensor, and the body sees the tensor.

a: f32[M, K] {layout = column_major}      is passed as f32[K, M]
a: f32[M, K] {layout = strided(lda, 1)}   is passed as f32[M, lda]
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.frontend.builder import tensors
from texpr_mlir.frontend.builder.tensors import Span, Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import expressions
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.wording import error


@dataclass(frozen=True)
class Storage:
    holder: tree.Parameter  # With the dimensions of the dense array.
    order: tuple[int, ...]  # The tensor's dimension for each of those. The array may have one more.


def storage_of(parameter: tree.Parameter) -> Storage | None:
    if not parameter.marks:
        return None
    mark, dimensions = parameter.marks[0], parameter.dimensions
    if len(parameter.marks) > 1 or mark.name != "layout" or len(mark.arguments) != 1 or not dimensions:
        raise error(mark.place, "the braces after a tensor parameter take only `layout = ...`")
    [layout], order = mark.arguments, tuple(range(len(dimensions)))
    name, arguments = tree.root_name(layout), layout.arguments if isinstance(layout, tree.Call) else ()
    if name in ("row_major", "column_major") and not arguments:
        order = order if name == "row_major" else order[::-1]
        extents = tuple(dimensions[axis] for axis in order)
    elif name == "padded" and len(arguments) == 1:
        extents = (*dimensions[:-1], tree.Chain(layout.place, (dimensions[-1], *arguments), (("+", layout.place),)))
    elif name == "strided" and len(arguments) == len(dimensions):
        order, extents = _nest(dimensions, arguments)
    else:
        hint = "write `row_major`, `column_major`, `padded(n)`, or `strided(...)` with a stride for each dimension"
        raise error(layout.place, "a parameter cannot have this layout", help=hint)
    assert parameter.type is not None
    return Storage(replace(parameter, type=replace(parameter.type, dimensions=extents), marks=()), order)


def _factors(stride: tree.Node) -> tuple[int, list[tree.Node]]:
    is_product = isinstance(stride, tree.Chain) and all(operator == "*" for operator, _ in stride.operators)
    parts = list(stride.children()) if is_product else [stride]
    literals = [
        part for part in parts if isinstance(part, tree.Number) and isinstance(part.value, int) and part.value > 0
    ]
    return math.prod(int(part.value) for part in literals), [part for part in parts if part not in literals]


def _nest(
    dimensions: tuple[tree.Node, ...], strides: tuple[tree.Node, ...]
) -> tuple[tuple[int, ...], tuple[tree.Node, ...]]:
    """Each stride must be written as a multiple of the next smaller one. The quotient is that dimension's room."""
    factors = [_factors(stride) for stride in strides]
    order = tuple(sorted(range(len(strides)), key=lambda axis: (-len(factors[axis][1]), -factors[axis][0])))
    extents = [dimensions[order[0]]]
    for outer, inner in zip(order, [*order[1:], None], strict=True):
        (number, names), (divisor, fewer) = factors[outer], (1, []) if inner is None else factors[inner]
        left, place = Counter(map(tree.spell, names)), strides[outer].place
        left.subtract(map(tree.spell, fewer))
        if number % divisor or min(left.values(), default=0) < 0:
            hint = "write it as a product, as in `strided(rows * lda, lda, 1)`"
            raise error(place, "this stride is not evidently a multiple of the next smaller one", help=hint)
        by_text = {tree.spell(name): name for name in names}
        parts = [by_text[text] for text in left.elements()]
        parts += [tree.Number(place, number // divisor)] * (number > divisor or (not parts and inner is not None))
        if parts:
            extents.append(
                parts[0] if len(parts) == 1 else tree.Chain(place, tuple(parts), (("*", place),) * (len(parts) - 1))
            )
    return order, tuple(extents)


def seen_through(f: Frame, array: Tensor, parameter: tree.Parameter, order: tuple[int, ...]) -> Tensor:
    """The tensor that `array` holds. That it fits becomes a condition of the launch."""
    if f.b.verbatim:
        raise f.b.error("a schedule takes the dense array that holds a tensor, so its parameters have no layouts")
    extents = expressions.shape(f, parameter.dimensions or ())
    spans = [Span(Poly(0), extents[axis]) for axis in order] + [Span(Poly(0))] * (len(array.extents) - len(order))
    window = tensors.as_window(f.b, array.sliced(spans))
    return replace(window, axes=tuple(order.index(axis) for axis in range(len(order))))
