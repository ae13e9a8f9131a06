"""Parameters with a layout. One whose strides are sizes of their own is passed as it is, with those.

Of any other, the caller passes the dense array that holds it, and the body sees the tensor.

a: f32[M, K] {layout = column_major}      is passed as f32[K, M]
a: f32[M, K] {layout = strided(lda, 1)}   is passed as f32[M, lda]
"""

import math
from collections import Counter
from dataclasses import dataclass, replace

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.errors import CompileError
from texpr_mlir.dialect.types import Index
from texpr_mlir.frontend.builder import tensors
from texpr_mlir.frontend.builder.symbols import Source, lone_symbol
from texpr_mlir.frontend.builder.tensors import Span, Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import expressions
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.wording import error


@dataclass(frozen=True)
class Storage:
    holder: tree.Parameter  # With the dimensions of the dense array.
    order: tuple[int, ...]  # The tensor's dimension for each of those. The array may have one more.


def _plain_strides(parameter: tree.Parameter) -> tuple[tree.Node, ...]:
    """If its layout is a literal or a name for each dimension."""
    match parameter.marks:
        case [tree.Mark(name="layout", arguments=[tree.Call(name="strided", arguments=own)])]:
            are_plain = all(isinstance(stride, tree.Name | tree.Number) for stride in own)
            return tuple(own) if are_plain and len(own) == len(parameter.dimensions or ()) else ()
    return ()


def with_own_strides(f: Frame, function: tree.Function) -> tuple[tree.Function, dict[str, tuple[tree.Node, ...]]]:
    """Takes the layouts off such parameters, and adds a `size` parameter for each stride that is no size yet.

    Dense arrays are passed only where no stride is such a parameter, all strides nest, and their shapes give all sizes.
    """
    found = {p.name: own for p in function.parameters if (own := _plain_strides(p))}
    names = {node.text: node for own in found.values() for node in own if isinstance(node, tree.Name)}
    sizes, declared = f.program.size_names(function.parameters), {p.name for p in function.parameters}
    if not found or not (function.has_mark("schedule") or names.keys() & declared or _lacks_arrays(f, function)):
        return function, {}
    added = [
        tree.Parameter(node.place, name, tree.Type(node.place, tree.Name(node.place, "size"), None))
        for name, node in names.items()
        if name not in (*sizes, *declared, *f.program.settings)
    ]
    bare = [replace(p, marks=()) if p.name in found else p for p in function.parameters]
    return replace(function, parameters=(*bare, *added)), found


def _lacks_arrays(f: Frame, function: tree.Function) -> bool:
    if any(getattr(stride, "value", None) == 0 for p in function.parameters for stride in _plain_strides(p)):
        return True
    try:
        holders = [storage.holder if (storage := storage_of(p)) else p for p in function.parameters]
    except CompileError:
        return True
    return not f.program.size_names(function.parameters).keys() <= f.program.size_names(holders).keys()


def value_of(f: Frame, stride: tree.Node) -> Index:
    poly = expressions.extent(f, stride)
    symbol = lone_symbol(poly)
    if symbol is not None and symbol.value is not None and symbol.kind is None and symbol.sources == {Source.SIZE}:
        return symbol.value
    if poly.constant is None or poly.constant < 0:
        raise error(stride.place, "a stride is a size, or a literal that is not negative")
    return poly.constant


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
            hint = "write it as a product, as in `strided(rows * lda, lda, 1)`, or give each stride a name of its own"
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
