"""Build a node of the tree for each rule of `grammar.lark`, as the parser reduces it."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from texpr_mlir.base.errors import Place
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.syntax.bindings import with_bindings
from texpr_mlir.frontend.syntax.lexer import Token
from texpr_mlir.frontend.wording import error

_INTEGER = re.compile(r"0[xX][0-9a-fA-F_]+|0[bB][01_]+|[0-9_]+")
_FLOAT = re.compile(r"([0-9_]*\.?[0-9_]*(?:[eE][-+]?[0-9]+)?)[fF]?")

Children = list[Any]


def parse_number(text: str, place: Place | None) -> int | float:
    if len(text) > limits.LITERAL_CHARACTERS:
        raise error(place, f"this number is longer than the limit of {limits.LITERAL_CHARACTERS} characters")
    try:
        if _INTEGER.fullmatch(text):
            number: int | float = int(text, 0 if text[1:2].isalpha() else 10)
        else:
            number = float(match[1] if (match := _FLOAT.fullmatch(text)) else "")
    except ValueError:
        raise error(place, f"`{text}` is not a number") from None
    if number >= (2**64 if isinstance(number, int) else math.inf):
        raise error(place, f"`{text}` is too large for any type")
    return number


def _name(token: Token) -> tree.Name:
    return tree.Name(token.place, token.text)


def _string(token: Token) -> str:
    """Its escapes are those of JSON."""
    try:
        text: str = json.loads(token.text, strict=False)
        text.encode()
    except ValueError:
        raise error(token.place, "this string has an escape that is not valid", help="write `\\\\` for `\\`") from None
    return text


def _marks(record: tree.Record | None) -> tuple[tree.Mark, ...]:
    return record.marks if record else ()


def _by_precedence(operands: Sequence[tree.Node], operators: Sequence[Token]) -> tree.Node:
    """Split at the loosest operators. This recurses once for each level of precedence, however long the run."""
    if not operators:
        return operands[0]
    loosest = min(tree.PRECEDENCE[operator.text] for operator in operators)
    cuts = [at for at, operator in enumerate(operators) if tree.PRECEDENCE[operator.text] == loosest]
    spans = zip([0, *(cut + 1 for cut in cuts)], [*cuts, len(operators)], strict=True)
    parts = tuple(_by_precedence(operands[start : end + 1], operators[start:end]) for start, end in spans)
    return tree.Chain(parts[0].place, parts, tuple((operators[cut].text, operators[cut].place) for cut in cuts))


def _items(node: tree.Node) -> tuple[tree.Node, ...]:
    return node.items if isinstance(node, tree.Group) else (node,)


class Reductions:
    """Lark calls the method that has a rule's name with that rule's children. An absent `[part]` is None."""

    def _tuple(self, children: Children) -> tuple[Any, ...]:
        return tuple(children)

    parameters = results = tc_parameters = dimensions = where = expressions = subscripts = _tuple

    def start(self, children: Children) -> Children:
        return children

    def function(self, children: Children) -> tree.Function:
        *marks, pub, _, name, parameters, _, results, body = children
        header = name.place, name.text, parameters or (), results or ()
        return tree.Function(*header, body, bool(pub), False, marks=tuple(marks))

    def definition(self, children: Children) -> tree.Function:
        *marks, _, name, parameters, results, body = children
        return tree.Function(name.place, name.text, parameters or (), results, body, True, True, marks=tuple(marks))

    def imported(self, children: Children) -> tree.Import:
        return tree.Import(children[1].place, _string(children[1]))

    def external(self, children: Children) -> tree.Extern:
        *marks, _, _, name, parameters, _, result, path = children
        return tree.Extern(name.place, name.text, parameters or (), result, _string(path), marks=tuple(marks))

    def mark(self, children: Children) -> tree.Mark:
        return tree.Mark(children[0].place, children[0].text[1:], children[1] or ())

    def marked(self, children: Children) -> Any:
        *marks, statement = children
        return replace(statement, marks=(*marks, *statement.marks))

    def record(self, children: Children) -> tree.Record:
        return tree.Record(children[0].place, marks=tuple(children[1:]))

    def property(self, children: Children) -> tree.Mark:
        name, _, value = children
        return tree.Mark(name.place, name.text, () if value is None else _items(value))

    def parameter(self, children: Children) -> tree.Parameter:
        mut, name, _, type_, record = children
        return tree.Parameter(name.place, name.text, type_, is_mut=mut is not None, marks=_marks(record))

    def named_result(self, children: Children) -> tree.Parameter:
        return tree.Parameter(children[0].place, children[0].text, children[2], marks=_marks(children[3]))

    def result_type(self, children: Children) -> tree.Parameter:
        return tree.Parameter(children[0].place, "", children[0])

    def tc_untyped(self, children: Children) -> tree.Parameter:
        return tree.Parameter(children[0].place, children[0].text, None)

    def tc_scalar(self, children: Children) -> tree.Parameter:
        return tree.Parameter(children[1].place, children[1].text, self.scalar_type(children))

    def tc_tensor(self, children: Children) -> tree.Parameter:
        element, dimensions, name = children
        return tree.Parameter(name.place, name.text, tree.Type(element.place, _name(element), dimensions or ()))

    def const(self, children: Children) -> tree.Const:
        return tree.Const(children[1].place, children[1].text, children[3])

    def tile(self, children: Children) -> tree.Tile:
        return tree.Tile(children[1].place, children[1].text, _items(children[3]))

    def type(self, children: Children) -> Any:
        return children[0]

    def scalar_type(self, children: Children) -> tree.Type:
        return tree.Type(children[0].place, _name(children[0]), None)

    def tensor_type(self, children: Children) -> tree.Type:
        return tree.Type(children[0].place, _name(children[0]), children[2] or ())

    def shape(self, children: Children) -> tree.Type:
        return tree.Type(children[0].place, None, children[1] or ())

    def unknown_dimension(self, children: Children) -> tree.Unknown:
        return tree.Unknown(children[0].place)

    def block(self, children: Children) -> tree.Block:
        opener, *statements = children
        return tree.Block(opener.place, tuple(statements))

    def let(self, children: Children) -> tree.Let:
        _, name, type_, record, _, value = children
        marks, level = _marks(record), None
        if marks and not marks[0].arguments and marks[0].name != "manual":
            marks, level = marks[1:], tree.Name(marks[0].place, marks[0].name)
        return tree.Let(name.place, name.text, type_, level, value, marks=marks)

    def let_type(self, children: Children) -> tree.Type:
        given = children[-1]
        return given if isinstance(given, tree.Type) else tree.Type(given.place, None, _items(given))

    def let_several(self, children: Children) -> tree.LetSeveral:
        return tree.LetSeveral(children[0].place, children[1], children[3])

    def assignment(self, children: Children) -> tree.Assignment:
        # What follows `<=>` only says that the statement equals some library call, and has no effect.
        target, operator, value, _, clauses = children
        if tree.root_name(target) is None:
            raise error(target.place, "only a variable, a tensor, an element or a slice can be assigned to")
        ranges = tuple(clause for clause in clauses or () if isinstance(clause, tree.Range))
        exists = tuple(clause for clause in clauses or () if not isinstance(clause, tree.Range | tree.Const))
        statement = tree.Assignment(target.place, target, operator.text, operator.place, value, ranges, exists)
        return with_bindings(statement, [clause for clause in clauses or () if isinstance(clause, tree.Const)])

    def binding(self, children: Children) -> tree.Const:
        return tree.Const(children[0].place, children[0].text, children[2])

    def range(self, children: Children) -> tree.Range:
        name, _, lower, _, upper = children
        return tree.Range(name.place, name.text, lower, upper)

    def exists(self, children: Children) -> Any:
        return children[1]

    def evaluation(self, children: Children) -> tree.Evaluation:
        return tree.Evaluation(children[0].place, children[0])

    def require(self, children: Children) -> tree.Require:
        return tree.Require(children[0].place, children[1], children[2] and _string(children[2]))

    def leave(self, children: Children) -> tree.Break:
        return tree.Break(children[0].place)

    def give(self, children: Children) -> tree.Return:
        values: tuple[tree.Node, ...] = children[1] or ()
        return tree.Return(children[0].place, _items(values[0]) if len(values) == 1 else values)

    def loop(self, children: Children) -> tree.Loop:
        keyword, bounds, names, body = children
        return tree.Loop(keyword.place, keyword.type == "PAR", bounds, names or (), body)

    def bounds(self, children: Children) -> tuple[tree.Node, ...]:
        return tuple(children[::2])

    def names(self, children: Children) -> tuple[tree.Name, ...]:
        return tuple(map(_name, children))

    def branch(self, children: Children) -> tree.If:
        keyword, condition, then, otherwise = children
        if isinstance(otherwise, tree.If):
            otherwise = tree.Block(otherwise.place, (otherwise,))
        return tree.If(keyword.place, condition, then, otherwise)

    def repeat(self, children: Children) -> tree.While:
        return tree.While(children[0].place, children[1], children[2])

    def turn(self, children: Children) -> tree.Turn:
        return tree.Turn(children[0].place, children[0].text, children[1], children[2])

    def drain(self, children: Children) -> tree.Turn:
        return self.turn([*children, None])

    def conditional(self, children: Children) -> tree.Conditional:
        condition, mark, then, _, otherwise = children
        return tree.Conditional(mark.place, condition, then, otherwise)

    def chain(self, children: Children) -> tree.Node:
        return _by_precedence(children[::2], children[1::2])

    def prefixed(self, children: Children) -> tree.Node:
        operator, operand = children
        if operator.text == "-" and isinstance(operand, tree.Number):
            return tree.Number(operator.place, -operand.value)
        return tree.Prefixed(operator.place, operator.text, operand)

    def name(self, children: Children) -> tree.Name:
        return _name(children[0])

    def number(self, children: Children) -> tree.Number:
        return tree.Number(children[0].place, parse_number(children[0].text, children[0].place))

    def ellipsis(self, children: Children) -> tree.Dots:
        return tree.Dots(children[0].place)

    def call(self, children: Children) -> tree.Call:
        return tree.Call(children[0].place, children[0].text, children[1] or ())

    def group(self, children: Children) -> Any:
        opener, items = children[0], list(children[1] or ())
        return items[0] if len(items) == 1 else tree.Group((items or [opener])[0].place, tuple(items))

    def text(self, children: Children) -> tree.Text:
        return tree.Text(children[0].place, _string(children[0]))

    def inline_ptx(self, children: Children) -> tree.InlinePtx:
        keyword, arguments, _, result = children
        return tree.InlinePtx(keyword.place, arguments, result and _name(result))

    def block_value(self, children: Children) -> tree.BlockValue:
        return tree.BlockValue(children[0].place, children[0])

    def indexed(self, children: Children) -> tree.Indexed:
        return tree.Indexed(children[0].place, children[0], children[1] or ())

    def edged(self, children: Children) -> tree.Edged:
        return tree.Edged(children[0].place, children[0], children[1].text)

    def run(self, children: Children) -> tree.Slice:
        return tree.Slice(children[0].place, children[0], children[1], is_length=True)

    def subscripted(self, children: Children) -> tree.Subscripted:
        return tree.Subscripted(children[0].place, children[0], children[2] or (), children[3])

    def slice(self, children: Children) -> tree.Slice:
        lower, colon, upper = children
        return tree.Slice(lower.place if lower else colon.place, lower, upper)
