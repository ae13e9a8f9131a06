"""Translate assignments, and tell which of them are comprehensions."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.frontend.builder import elementwise, nests, tensors
from texpr_mlir.frontend.builder.comprehension import Comprehension
from texpr_mlir.frontend.builder.elementwise import Elementwise, Value
from texpr_mlir.frontend.builder.operators import Operator
from texpr_mlir.frontend.builder.scalars import Symbolic
from texpr_mlir.frontend.builder.symbols import spell_shape
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import calls, declarations, expressions, names, subscripts, tile_statements
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.translate.marks import Marks
from texpr_mlir.frontend.translate.program import unqualified
from texpr_mlir.frontend.translate.python_operators import FUNCTIONS
from texpr_mlir.frontend.wording import error

_MOST_STRIDE = 2**12  # A greater factor may be that of a hash, which wraps.


@dataclass
class _Indices:
    """The names in subscripts that nothing defines, each at its first place, and the first `...` among them."""

    free: dict[str, tree.Node] = field(default_factory=dict)
    dots: tree.Dots | None = None
    in_round_brackets: bool = False


def assignment(f: Frame, node: tree.Assignment, marks: Marks) -> None:
    with f.b.at(node.operator_place):
        operator = Operator.parse(f.b, node.operator.split()[-1])
    target = _target(f, node)
    if f.b.verbatim and target is not None and tile_statements.translate(f, node, operator, marks):
        return
    if isinstance(node.target, tree.Indexed):  # The slice stands for a tensor of its own.
        with f.scope():
            part = expressions.reference(f, node.target.base)
            if not isinstance(part, Tensor):
                raise f.b.error(f"`{node.name}` is a scalar, so it takes no indices")
            f.bind(name := tree.spell(node.target.base), tensors.as_window(f.b, part), "a slice")
            assignment(f, replace(node, target=tree.Call(node.place, name, node.target.arguments)), marks)
        return
    indices = _find_indices(f, node)
    marked = isinstance(node.target, tree.Call) or operator.resets or node.ranges or node.exists
    if marked or indices.in_round_brackets:
        _comprehension(f, node, operator, target, indices)
    elif target is not None:
        value = expressions.evaluate(f, node.value)
        written = expressions.reference(f, node.target)
        assert isinstance(written, Tensor)
        if " " in node.operator and _is_truth(written) and _is_truth(value):  # A script's, such as `numpy +=`.
            operands = [elementwise.element_of(f.b, operand, ()) for operand in (written, value)]
            operator, value = Operator(), FUNCTIONS[node.operator.removesuffix("=")](f.b, *operands)
        elementwise.assign(f.b, written, operator, value)
    elif isinstance(node.target, tree.Name) and operator.kind is None:
        declarations.introduce(f, node, node.name, expressions.evaluate(f, node.value))
    else:
        raise _undeclared(f, node)


def _is_truth(value: Value) -> bool:
    return not isinstance(value, Elementwise) and not elementwise.extents_of(value) and value.dtype is DType.BOOL


def _undeclared(f: Frame, node: tree.Assignment) -> Exception:
    shape = " [...]" if isinstance(node.target, tree.Subscripted) else " = 0"
    return names.unknown(f, node.name, node.target, help=f"declare it first: `let {node.name}{shape}`")


def _target(f: Frame, node: tree.Assignment) -> Tensor | None:
    """The tensor that is written, or None if its name is new."""
    binding = names.find(f, node.name) if f.local(node.name) or node.name in f.program.settings else None
    if binding is None:
        return None
    if isinstance(binding.value, Tensor) and binding.value.is_writable:
        return replace(binding.value, place=node.place)
    if binding.what != "a parameter":
        raise f.b.error(f"cannot assign to `{node.name}`, which is {binding.what}")
    copy = f"make a variable of it: `let {node.name} = {node.name}`"
    hint = f"to update it in place, declare it `mut {node.name}`" if isinstance(binding.value, Tensor) else copy
    raise f.b.error(f"cannot assign to `{node.name}`, which is a read-only parameter", help=hint)


def _find_indices(f: Frame, node: tree.Assignment) -> _Indices:
    found = _Indices()
    ranged, declared = {bounds.index for bounds in node.ranges}, set[str]()
    # With each node go the brackets of the nearest read around it: `(`, `[` or none.
    pending = [(part, "") for part in reversed([node.target, node.value, *node.ranges, *node.exists])]
    while pending:
        part, brackets = pending.pop()
        inner = [(child, brackets) for child in part.children()]
        match part:
            case tree.Name() if brackets and (
                part.text in ranged or not (f.defines(part.text) or part.text in declared)
            ):
                found.free.setdefault(part.text, part)
                found.in_round_brackets |= brackets == "("
            case tree.Dots() if brackets:
                found.dots = found.dots or part
                found.in_round_brackets |= brackets == "("
            case tree.Subscripted():
                base = [] if isinstance(part.base, tree.Name) else [(part.base, brackets)]
                inner = base + [(subscript, brackets or "[") for subscript in part.subscripts]
            case tree.Indexed():
                inner = [(part.base, brackets), *((argument, "(") for argument in part.arguments)]
            case tree.BlockValue():
                declared |= {inside.name for inside in tree.descendants(part) if isinstance(inside, tree.Let)}
            case tree.InlinePtx():
                inner = [(argument, brackets) for argument in part.arguments]
            case tree.Call() if part is node.target or calls.is_read(f, part.name):
                inner = [(argument, "(") for argument in part.arguments]
            case tree.Call() if unqualified(part.name) == "bitcast" or (
                part.name == "pad" and inner and calls.is_edge(f, inner[-1][0])
            ):
                inner = inner[:1]
        pending += reversed(inner)
    for bounds in node.ranges:
        found.free.setdefault(bounds.index, bounds)
    return found


def _comprehension(f: Frame, node: tree.Assignment, operator: Operator, target: Tensor | None, found: _Indices) -> None:
    b = f.b
    left = _left_subscripts(node)
    if marked := next((item for item in left if isinstance(item, tree.Edged)), None):
        hint = f"mark a slice, as in `{node.name}[first +: 64 {marked.edge}](i)`"
        raise error(marked.place, "an index on the left of a comprehension cannot be marked", help=hint)
    if target is None and isinstance(node.target, tree.Subscripted):
        raise _undeclared(f, node)
    comprehension = Comprehension(b, as_in_def=bool(f.function and f.function.is_def))
    try:
        with f.scope():
            if found.dots:
                extents = expressions.leading_extents(f, found.dots)
                pairs = zip(nests.index_names(len(extents)), extents, strict=True)
                f.leading_indices = [comprehension.index(name, extent).poly for name, extent in pairs]
            symbols = {}
            for name, first in found.free.items():
                with b.at(first.place):
                    symbols[name] = comprehension.index(name)
                f.bind(name, Symbolic(symbols[name].poly), "an index")
            items = subscripts.expand_dots(f, left, 0)
            if target is not None:
                _check_left_rank(f, node, target, len(items))
            for item in items:
                if isinstance(item, Poly):
                    comprehension.subscript(partial(Poly, item.terms))
                else:
                    _add_subscript(f, comprehension, item, symbols)
            comprehension.value(partial(expressions.scalar, f, node.value, "the right side of a comprehension"))
            for bounds in node.ranges:
                with b.at(bounds.place):
                    comprehension.where(symbols[bounds.index], partial(_bounds, f, bounds))
            for read in node.exists:
                comprehension.exists(partial(expressions.evaluate, f, read))
    finally:
        f.leading_indices = None
    if target is not None:
        comprehension.assign(target, operator)
    else:
        comprehension.declare(node.name, operator, partial(_new_zeroed, f, node))


def _add_subscript(f: Frame, comprehension: Comprehension, item: tree.Node, indices: Container[str]) -> None:
    """The `a` of `i + a` is evaluated outside the loops. Even if it is data, that is then a shift and no scatter."""

    def varies(node: tree.Node) -> bool:
        parts = tree.descendants(node)
        return any(bool(f.leading_indices) if isinstance(n, tree.Dots) else tree.root_name(n) in indices for n in parts)

    def later(node: tree.Node) -> Callable[[], Poly]:
        """Evaluates now what uses no index, and gives what evaluates the rest."""
        if not varies(node):
            shift = expressions.index(f, node)
            return lambda: shift
        if not isinstance(node, tree.Chain):
            return partial(expressions.index, f, node)
        signs, operands = [sign for sign, _ in node.operators], list(node.operands)
        literals = [x for x in operands if isinstance(x, tree.Number) and 0 < x.value <= _MOST_STRIDE]
        if signs == ["*"] and literals and isinstance(literals[0].value, int):
            rest, stride = later(next(filter(varies, operands))), expressions.index(f, literals[0])
            return lambda: rest() * stride
        if signs[0] not in "+-":
            return partial(expressions.index, f, node)
        if (first := list(map(varies, operands)).index(True)) > 1:  # Those before it add in their own type.
            operands[:first] = [replace(node, operands=node.operands[:first], operators=node.operators[: first - 1])]
            del signs[: first - 1]
        terms = [(later(x), -1 if sign == "-" else 1) for sign, x in zip(["+", *signs], operands, strict=True)]
        return lambda: sum((term() * sign for term, sign in terms), Poly(0))

    reads = [n for n in tree.descendants(item) if isinstance(n, tree.Call | tree.Subscripted)]
    is_plain = varies(item) and not f.b.verbatim and not any(map(varies, reads))
    comprehension.subscript(later(item) if is_plain else partial(expressions.index, f, item), varies=varies(item))


def _left_subscripts(node: tree.Assignment) -> Sequence[tree.Node]:
    target = node.target
    if not isinstance(target, tree.Subscripted):
        return target.arguments if isinstance(target, tree.Call) else ()
    if not isinstance(target.base, tree.Name) or any(isinstance(item, tree.Slice) for item in target.subscripts):
        hint = f"give every dimension an index, as in `{node.name}(i, j)`"
        raise error(target.place, "the left side of a comprehension cannot be a slice", help=hint)
    return target.subscripts


def _check_left_rank(f: Frame, node: tree.Assignment, target: Tensor, count: int) -> None:
    survey = f.survey
    unnamed = f.function is not None and any(not result.name for result in f.function.results)
    if count != len(target.extents) and unnamed and survey.last_write and survey.last_write.text == node.name:
        raise f.b.error(
            f"`{node.name}` is the result, of shape {spell_shape(target.extents)}, but is written with rank {count}",
            "with no `return`, the result is what the last assignment writes",
        )
    subscripts.check_rank(f, target, count)


def _bounds(f: Frame, bounds: tree.Range) -> tuple[Poly, Poly]:
    return expressions.extent(f, bounds.lower), expressions.extent(f, bounds.upper)


def _new_zeroed(f: Frame, node: tree.Assignment, extents: Sequence[Poly]) -> Tensor:
    tensor = declarations.new_tensor(f, node, node.name, extents)
    if tensor.storage.first_fill is None:
        tensors.initialise(f.b, tensor)
    return tensor
