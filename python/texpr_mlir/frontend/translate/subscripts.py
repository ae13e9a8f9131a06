"""Translate the subscripts that select an element or a slice."""

from collections.abc import Sequence

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.frontend.builder import elementwise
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


def select(f: Frame, base: Value, nodes: Sequence[tree.Node]) -> Value:
    extents = elementwise.extents_of(base)
    items = expand_dots(f, nodes, len(extents))
    check_rank(f, base, len(items))
    spans = [_span(f, item, extent) for item, extent in zip(items, extents, strict=True)]
    if isinstance(base, Elementwise):
        if all(span.extent is None for span in spans):
            return base.element([span.start for span in spans])
        base = elementwise.in_new_tensor(f.b, base, "value")
    return base.sliced(spans) if isinstance(base, Tensor) else base


def _span(f: Frame, item: tree.Node | Poly, extent: Poly) -> Span:
    if isinstance(item, Poly):
        return Span(item)
    if not isinstance(item, tree.Slice):
        return Span(expressions.index(f, item))
    lower = _bound(f, item.lower) if item.lower else Poly(0)
    upper = _bound(f, item.upper) if item.upper else extent
    if item.upper and (upper.constant or 0) < 0 <= (lower.constant or 0):
        raise error(item.upper.place, "a slice cannot end below 0", "negative indices do not count from the end")
    return Span(lower, f.b.algebra.clamped(upper - lower))


def _bound(f: Frame, node: tree.Node) -> Poly:
    """Sums and products are done on indices even where they involve data, so that `at : at + 4` has length 4."""
    if not isinstance(node, tree.Chain) or any(operator not in _RING for operator, _ in node.operators):
        return expressions.index(f, node, "a bound")
    total = _bound(f, node.operands[0])
    for (operator, _), operand in zip(node.operators, node.operands[1:], strict=True):
        total = f.b.algebra.apply(_RING[operator], total, _bound(f, operand))
    return total
