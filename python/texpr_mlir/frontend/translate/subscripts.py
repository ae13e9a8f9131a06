"""Translate the subscripts that select an element or a slice."""

from collections.abc import Sequence
from dataclasses import replace

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Edge, Kind
from texpr_mlir.frontend.builder import arithmetic, elementwise, tensors
from texpr_mlir.frontend.builder.elementwise import Elementwise, Value
from texpr_mlir.frontend.builder.symbols import spell_shape
from texpr_mlir.frontend.builder.tensors import Span, Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import expressions
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.wording import counted, error

_RING = {"+": Kind.ADD, "-": Kind.SUB, "*": Kind.MUL}


def expand_dots(f: Frame, nodes: Sequence[tree.Node], rank: int) -> list[tree.Node | Poly]:
    """In a comprehension `...` is its leading indices; elsewhere it is a whole slice of the dimensions left over."""
    expanded: list[tree.Node | Poly] = []
    for node in nodes:
        if not isinstance(node, tree.Dots):
            expanded.append(node)
        elif f.leading_indices is not None:
            expanded += f.leading_indices
        else:
            expanded += [tree.Slice(node.place, None, None)] * (rank - len(nodes) + 1)
    return expanded


def check_rank(f: Frame, base: Value, count: int) -> None:
    extents = elementwise.extents_of(base)
    if count != len(extents):
        name = elementwise.subject(base, "this")
        given = f"is given {counted(count, 'index', 'indices')}"
        if not extents:
            raise f.b.error(f"{name} is a scalar, but {given}")
        message = f"{name} has {counted(len(extents), 'dimension')}, but {given}"
        raise f.b.error(message, f"its shape is {spell_shape(extents)}")


def select(f: Frame, base: Value, nodes: Sequence[tree.Node], pad: tree.Node | None = None) -> Value:
    """A slice with marked edges is a window of its own, and so is every slice of a schedule.

    So is a part of an axis that is indexed again, so that ranges, pads and bounds end where the part does.
    """
    b = f.b
    if isinstance(base, Tensor) and (b.verbatim or any(span.edge for span in base.spans) or _cuts_an_axis(base)):
        base = tensors.as_window(b, base)
    extents = elementwise.extents_of(base)
    items = expand_dots(f, nodes, len(extents))
    check_rank(f, base, len(items))
    spans = [_span(f, item, extent) for item, extent in zip(items, extents, strict=True)]
    is_marked = any(span.edge for span in spans)
    if pad is not None and not any(span.edge is Edge.PAD for span in spans):
        raise error(pad.place, "`else` gives what is read outside a subscript that is marked `pad`, and none is")
    if isinstance(base, Elementwise):
        if not is_marked and all(span.extent is None for span in spans):
            return elementwise.subscripted(b, base, [span.start for span in spans])
        base = elementwise.in_new_tensor(f.b, base, "value")
    if not isinstance(base, Tensor):
        return base
    part = (tensors.as_window(b, base) if is_marked else base).sliced(spans)
    if pad is not None:
        part = replace(part, pad=arithmetic.stored(b, expressions.scalar(f, pad, "a pad value"), part.dtype))
    return tensors.as_window(b, part, always=True) if part.extents and (is_marked or b.verbatim) else part


def _cuts_an_axis(tensor: Tensor) -> bool:
    axes = zip(tensor.spans, tensor.buffer_extents, strict=True)
    return any(span.extent is not None and (span.start, span.extent) != (0, extent) for span, extent in axes)


def _span(f: Frame, item: tree.Node | Poly, extent: Poly) -> Span:
    if isinstance(item, Poly):
        return Span(item)
    if isinstance(item, tree.Edged):
        return replace(_span(f, item.subscript, extent), edge=Edge[item.edge.upper()])
    if not isinstance(item, tree.Slice):
        return Span(expressions.index(f, item))
    if item.lower is None and item.upper is None:
        return Span(Poly(0), extent)
    if item.is_length and item.lower and item.upper:
        start, length = bound(f, item.lower), bound(f, item.upper)
        return Span(start, length if f.b.verbatim and length.constant is None else f.b.algebra.clamped(length))
    lower = bound(f, item.lower) if item.lower else Poly(0)
    upper = bound(f, item.upper) if item.upper else extent
    is_literal = item.upper and not any(isinstance(node, tree.Name) for node in tree.descendants(item.upper))
    if item.upper and is_literal and (upper.constant or 0) < 0 <= (lower.constant or 0):
        raise error(item.upper.place, "a slice cannot end below 0", "negative indices do not count from the end")
    return Span(lower, f.b.algebra.clamped(upper - lower))


def bound(f: Frame, node: tree.Node, *, is_extent: bool = False) -> Poly:
    """Sums and products are done on indices even where they involve data, so that `at : at + 4` has length 4."""
    if not isinstance(node, tree.Chain) or any(operator not in _RING for operator, _ in node.operators):
        return expressions.extent(f, node) if is_extent else expressions.index(f, node, "a bound")
    total = bound(f, node.operands[0], is_extent=is_extent)
    for (operator, _), operand in zip(node.operators, node.operands[1:], strict=True):
        total = f.b.algebra.apply(_RING[operator], total, bound(f, operand, is_extent=is_extent))
    return total
