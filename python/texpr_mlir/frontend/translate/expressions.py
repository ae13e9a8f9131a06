"""Translate expressions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from texpr_mlir.analysis.poly import Poly
from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import Place
from texpr_mlir.dialect.ops import Kind
from texpr_mlir.dialect.scopes import pars_here
from texpr_mlir.frontend.builder import arithmetic, control, elementwise
from texpr_mlir.frontend.builder.elementwise import Elementwise, Value
from texpr_mlir.frontend.builder.emitter import Emitter
from texpr_mlir.frontend.builder.scalars import FALSE, TRUE, Literal, Scalar, Symbolic
from texpr_mlir.frontend.builder.symbols import Source, sources_of
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import calls, inlining, instructions, names, sorting, statements, subscripts
from texpr_mlir.frontend.translate.frame import Frame
from texpr_mlir.frontend.translate.python_operators import FUNCTIONS
from texpr_mlir.frontend.wording import error

_BINARY = {
    "+": Kind.ADD,
    "-": Kind.SUB,
    "*": Kind.MUL,
    "/": Kind.DIV,
    "%": Kind.REM,
    "<<": Kind.SHL,
    ">>": Kind.SHR,
    "<": Kind.LT,
    "<=": Kind.LE,
    ">": Kind.GT,
    ">=": Kind.GE,
    "==": Kind.EQ,
    "!=": Kind.NE,
    "&": Kind.AND,
    "|": Kind.OR,
    "^": Kind.XOR,
    "&&": Kind.AND,
    "||": Kind.OR,
}

_Thunk = Callable[[], Scalar]


def reference(f: Frame, node: tree.Node) -> Value:
    """Like `evaluate`, but an element stays a tensor of rank 0 and is not yet read."""
    if node in f.elements:
        return f.elements[node]
    with f.b.at(node.place):
        match node:
            case tree.Number():
                return Literal(node.value, node.place, is_wide=node.is_wide)
            case tree.Name():
                value = names.value_of(f, node)
                return replace(value, place=node.place) if isinstance(value, Tensor) else value
            case tree.Subscripted():
                return subscripts.select(f, reference(f, node.base), node.subscripts, node.pad)
            case tree.Indexed():
                return subscripts.select(f, reference(f, node.base), node.arguments)
            case tree.InlinePtx():
                return instructions.value_of(f, node)
            case tree.BlockValue():
                return statements.block_value(f, node.block)
            case tree.Text():
                raise f.b.error("a string is not a value")
            case tree.Call():
                return calls.call(f, node)
            case tree.Prefixed():
                return elementwise.lift(f.b, [evaluate(f, node.operand)], partial(_prefixed, f.b, node.operator))
            case tree.Chain():
                return _chain(f, node)
            case tree.Conditional():
                return _conditional(f, node)
            case tree.Applied():
                return _applied(f, node.arguments, partial(FUNCTIONS[node.function], f.b))
            case tree.Converted():
                dtype = names.dtype_of(f, node.element)
                return _applied(f, [node.operand], lambda operand: arithmetic.convert(f.b, operand, dtype))
            case tree.ExtentOf():
                return Symbolic(elementwise.extents_of(reference(f, node.tensor))[node.dimension])
            case tree.Dots():
                raise f.b.error("`...` can stand only among dimensions or indices")
        count = "several" if getattr(node, "items", None) else "none"
        raise f.b.error(f"expected one value, but these brackets hold {count}")


def evaluate(f: Frame, node: tree.Node) -> Value:
    """An expression on tensors is computed where it is used, unless a call beside it may change what it reads."""
    value = elementwise.loaded(f.b, reference(f, node))
    is_stale = isinstance(value, Elementwise) and f.writing and not set(tree.descendants(node)).issuperset(f.writing)
    return elementwise.in_new_tensor(f.b, value, "operand") if is_stale else value


def scalar(f: Frame, node: tree.Node, what: str) -> Scalar:
    value = reference(f, node)
    with f.b.at(node.place):
        return elementwise.as_scalar(f.b, value, what)


def index(f: Frame, node: tree.Node, what: str = "an index", *, is_extent: bool = False) -> Poly:
    with f.extent_rules(is_extent):
        value = scalar(f, node, what)
    with f.b.at(node.place):
        simple = isinstance(node, tree.Name | tree.Subscripted) and not isinstance(value, Symbolic)
        return arithmetic.as_index(f.b, value, what, tree.spell(node) if simple else "...")


def extent(f: Frame, node: tree.Node) -> Poly:
    return index(f, node, "an extent", is_extent=True)


def shape(f: Frame, dimensions: Sequence[tree.Node], *, clamps: bool = True) -> list[Poly]:
    extents: list[Poly] = []
    for node in dimensions:
        if isinstance(node, tree.Dots):
            extents += leading_extents(f, node)
        elif isinstance(node, tree.Unknown):
            raise error(node.place, "only a result can have the dimension `?`", help="give it a size, or an extent")
        else:
            may_be_ragged = clamps and bool(pars_here())  # `hi - lo` is then the length of `lo:hi`.
            length = subscripts.bound(f, node, is_extent=True) if may_be_ragged else extent(f, node)
            extents.append(f.b.algebra.clamped(length) if clamps else length)
    return extents


def leading_extents(f: Frame, dots: tree.Dots) -> tuple[Poly, ...]:
    if f.leading_extents is None:
        raise error(dots.place, "`...` has no meaning here", "it takes its dimensions from a parameter of a plain `fn`")
    return f.leading_extents


def dtype_of_value(f: Frame, node: tree.Node) -> DType:
    with f.b.extending(f.b.new_fragment()) as trial:
        value = reference(f, node)
        element = elementwise.element_of(f.b, value, [Poly(0)] * len(elementwise.extents_of(value)))
    f.b.discard(trial)
    return element.dtype


def _applied(f: Frame, arguments: Sequence[tree.Node], function: Callable[..., Scalar]) -> Value:
    operands = [evaluate(f, argument) for argument in arguments]
    return elementwise.lift(f.b, operands, lambda thunks: function(*(thunk() for thunk in thunks)))


def _prefixed(b: Emitter, operator: str, operands: list[_Thunk]) -> Scalar:
    operand = operands[0]()
    if operator == "!":
        return arithmetic.logical(b, Kind.NOT, operand)
    return operand if operator == "+" else arithmetic.apply(b, Kind.NEG if operator == "-" else Kind.NOT, operand)


def _step(f: Frame, left: Scalar, operator: tuple[str, Place], right: _Thunk) -> Scalar:
    b, (symbol, place) = f.b, operator
    kind = _BINARY[symbol]
    if symbol in ("&&", "||"):
        with b.at(place):
            return control.short_circuit(b, kind, left, control.aside(b, right))
    operand = right()
    is_tile = isinstance(operand, Symbolic) and sources_of(operand.poly) == {Source.TILE}
    if kind is Kind.DIV and f.in_extent and is_tile and not left.dtype.is_float:
        kind = Kind.TILES
    with b.at(place):
        return arithmetic.apply(b, kind, left, operand)


def _chain(f: Frame, node: tree.Chain) -> Value:
    """Folds scalars as they come. From the first tensor on, the rest of the chain is folded for each element."""
    b = f.b
    total = evaluate(f, node.operands[0])
    for done, (operator, operand) in enumerate(zip(node.operators, node.operands[1:], strict=True)):
        if isinstance(total, Tensor | Elementwise):
            return _fold_elements(f, node, done, [total])
        if operator[0] in ("&&", "||"):
            fragment, right = control.aside(b, partial(evaluate, f, operand))
            if not isinstance(right, Tensor | Elementwise):
                with b.at(operator[1]):
                    total = control.short_circuit(b, _BINARY[operator[0]], total, (fragment, right))
                continue
            if elementwise.must_wait((fragment, right)):
                needed = fragment, elementwise.lift(b, [right], lambda thunks: arithmetic.truth(b, thunks[0]()))
                sides = (
                    (needed, (b.new_fragment(), FALSE)) if operator[0] == "&&" else ((b.new_fragment(), TRUE), needed)
                )
                total = elementwise.choose(b, total, *sides)
                continue
            b.paste(fragment)
        else:
            right = evaluate(f, operand)
        if isinstance(right, Tensor | Elementwise):
            return _fold_elements(f, node, done, [total, right])
        total = _step(f, total, operator, partial(elementwise.element_of, b, right, ()))
    return total


def _fold_elements(f: Frame, node: tree.Chain, done: int, values: list[Value]) -> Value:
    """`values` are the result of the first `done` operators, and any later operand that has been evaluated."""
    b = f.b

    def folded(start: int, values: list[Value]) -> Value:
        def fold(operands: list[_Thunk]) -> Scalar:
            total = operands[0]()
            for operator, right in zip(node.operators[start:], operands[1:], strict=False):
                total = _step(f, total, operator, right)
            return total

        with b.at(node.operators[start][1]):
            return elementwise.lift(b, values, fold)

    for number in range(done + len(values), len(node.operands)):
        if (symbol := node.operators[number - 1][0]) not in ("&&", "||"):
            values.append(evaluate(f, node.operands[number]))
        elif elementwise.is_seen(side := control.aside(b, partial(evaluate, f, node.operands[number]))):
            mask = elementwise.in_new_tensor(b, folded(done, values), "mask", DType.BOOL)
            done, values = number - 1, [mask, elementwise.if_any(b, mask, symbol == "&&", side)]
        else:
            b.paste(side[0])
            values.append(side[1])
    return folded(done, values)


def _conditional(f: Frame, node: tree.Conditional) -> Value:
    b = f.b
    condition = evaluate(f, node.condition)
    first, then = control.aside(b, partial(evaluate, f, node.then), guarded=True)
    second, otherwise = control.aside(b, partial(evaluate, f, node.otherwise), guarded=True)
    operands = [condition, then, otherwise]
    if not any(map(elementwise.extents_of, operands)):
        flag, one, other = (elementwise.element_of(b, operand, ()) for operand in operands)
        return control.choose(b, flag, (first, one), (second, other))
    sides = (first, then), (second, otherwise)
    if not isinstance(condition, Tensor | Elementwise) and elementwise.must_wait(*sides):
        return elementwise.choose(b, condition, *sides)
    if elementwise.extents_of(condition) and any(map(elementwise.is_seen, sides)):
        mask = elementwise.in_new_tensor(b, condition, "mask", DType.BOOL)
        operands = [mask, elementwise.if_any(b, mask, True, sides[0]), elementwise.if_any(b, mask, False, sides[1])]
    else:
        b.paste(first)
        b.paste(second)

    def choose(operands: list[_Thunk]) -> Scalar:
        return control.choose(b, operands[0](), control.aside(b, operands[1]), control.aside(b, operands[2]))

    return elementwise.lift(b, operands, choose)


def several(f: Frame, nodes: Sequence[tree.Node]) -> list[Value]:
    """The values of a list, or all the results of a lone call."""
    if len(nodes) == 1 and isinstance(nodes[0], tree.Group):
        nodes = nodes[0].items
    if len(nodes) == 1 and isinstance(node := nodes[0], tree.Call) and (callee := calls.callee_of(f, node)):
        with f.b.at(node.place):
            return inlining.inline(f, node, callee)
    if len(nodes) == 1 and isinstance(node := nodes[0], tree.Call) and calls.is_builtin(f, node.name, "topk"):
        with f.b.at(node.place):
            return sorting.results_of(f, node)
    return [evaluate(f, node) for node in nodes]
