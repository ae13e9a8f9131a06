"""Evaluate a script's expressions."""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

from texpr_mlir.base.errors import CompileError
from texpr_mlir.frontend.python import control, terms
from texpr_mlir.frontend.python.places import here, misuse, pinned
from texpr_mlir.frontend.python.subset import library
from texpr_mlir.frontend.python.subset.definitions import place_of
from texpr_mlir.frontend.python.subset.variables import Cell, Variables
from texpr_mlir.frontend.python.trace import Block, Term, Trace, derive, use
from texpr_mlir.frontend.python.values import ElementType, Value, operate, term_of
from texpr_mlir.frontend.syntax import tree

BINARY = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
_UNARY: dict[type, Callable[[Any], Any]] = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_CONSTRUCTS = {
    "ListComp SetComp DictComp GeneratorExp": "a Python comprehension",
    "Lambda FunctionDef AsyncFunctionDef": "a nested function",
    "Dict Set": "a dictionary or a set",
    "JoinedStr": "an f-string",
    "NamedExpr": "`:=`",
    "Starred": "`*` here",
    "ClassDef": "`class`",
    "Delete": "`del`",
    "Import ImportFrom": "`import`",
    "Try TryStar": "`try`",
    "Yield YieldFrom": "`yield`",
}
_HARMLESS = ("get", "items", "keys", "values", "index", "count", "copy")  # Methods that change no container.

_Thunk = Callable[[], Any]


def unsupported(node: ast.AST) -> CompileError:
    kind = type(node).__name__
    what = next((words for kinds, words in _CONSTRUCTS.items() if kind in kinds.split()), f"`{kind.lower()}`")
    return misuse(f"{what} is not supported in a script")


@dataclass(eq=False)
class _Iterator:
    """One of Python's. It advances while the script is read, so its position cannot depend on the run."""

    _items: Iterator[Any]
    _trace: Trace
    _block: Block  # Where it was made, or last advanced.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._items, name)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        blocks = self._trace.blocks
        if self._block not in blocks or any(block.is_loop for block in blocks[blocks.index(self._block) + 1 :]):
            hint = "make it where it is used, or make a `tuple` of it"
            raise misuse("the position of this iterator would depend on a loop or a branch at run time", help=hint)
        self._block = blocks[-1]
        return next(self._items)


class Expressions:
    def __init__(self, trace: Trace, function: FunctionType, variables: Variables):
        self._trace, self._function, self._variables = trace, function, variables

    @contextmanager
    def at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """Place what is recorded at `node`. What Python raises on constants becomes an error there too."""
        with pinned(place_of(self._function, node)):
            try:
                yield
            except (CompileError, RecursionError):
                raise
            except Exception as failure:
                raise misuse(f"{type(failure).__name__}: {failure}") from failure

    def value(self, node: ast.expr) -> Any:
        with self.at(node):
            value = self._value(node)
        if not isinstance(value, Iterator) or isinstance(value, _Iterator):
            return value
        return _Iterator(value, self._trace, self._trace.blocks[-1 if isinstance(node, ast.Call) else 0])

    def condition(self, node: ast.expr) -> bool | Value:
        """Only the truth of the value is wanted, so `and` and `or` become operators that proofs understand."""
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                return self._junction(isinstance(node.op, ast.And), [partial(self.condition, n) for n in node.values])
            return _truth(self._value(node))

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self._variables.get(node.id)
            case ast.Tuple() | ast.List():
                return (tuple if isinstance(node, ast.Tuple) else list)(self._items(node.elts))
            case ast.Slice():
                return slice(*(part and self.value(part) for part in (node.lower, node.upper, node.step)))
            case ast.Attribute():
                owner = self.value(node.value)
                if isinstance(owner, Value) and not hasattr(owner, node.attr):
                    raise misuse(f"`.{node.attr}` is not supported in a script", "arrays have " + _attributes())
                return getattr(owner, node.attr)
            case ast.Subscript():
                return self._element(self.value(node.value), self.value(node.slice))
            case ast.BinOp():
                return getattr(operator, f"__{BINARY[type(node.op)]}__")(self.value(node.left), self.value(node.right))
            case ast.UnaryOp(op=ast.Not()):
                truth = self.condition(node.operand)
                return operate("!", truth) if isinstance(truth, Value) else not truth
            case ast.UnaryOp():
                return _UNARY[type(node.op)](self.value(node.operand))
            case ast.Compare():
                return self._comparison(node)
            case ast.BoolOp():
                return self.condition(node) if _is_boolean(node) else self._first_deciding(node.op, node.values)
            case ast.IfExp():
                return self._choice(
                    self.condition(node.test), *(partial(self.value, n) for n in (node.body, node.orelse))
                )
            case ast.Call():
                return self._call(node)
        raise unsupported(node)

    def _items(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += self.value(node.value) if isinstance(node, ast.Starred) else [self.value(node)]
        return items

    def _element(self, base: Any, key: Any) -> Any:
        if not isinstance(base, Value | ElementType) and library.is_dynamic(key):
            hint = "pass it as a parameter, or loop with `texpr.unroll_range`"
            raise misuse(f"a Python `{type(base).__name__}` needs an index that is known at build", help=hint)
        return base[key]

    def _call(self, node: ast.Call) -> Any:
        function, positional = self.value(node.func), self._items(node.args)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            named |= value if keyword.arg is None else {keyword.arg: value}
        if isinstance(getattr(function, "__self__", None), list | dict | set) and function.__name__ not in _HARMLESS:
            raise misuse(f"a script cannot change a Python `{type(function.__self__).__name__}`")
        return library.call(function, positional, named)

    def _comparison(self, node: ast.Compare) -> Any:
        operands = [self.value(node.left)]

        def link(op: ast.cmpop, right: ast.expr) -> Any:
            operands.append(self.value(right))
            if type(op) in _COMPARISONS:
                return _COMPARISONS[type(op)](*operands[-2:])
            item, container = operands[-2:]
            if isinstance(container, Value | control.Loop):
                raise misuse("`in` needs a tuple or a list in a script", help="compare with the bounds")
            if not library.is_dynamic(operands[-2:]):
                return (item in container) == isinstance(op, ast.In)
            found = self._junction(False, [*(partial(operator.eq, item, other) for other in container), lambda: False])
            return library.as_pythons(found) if isinstance(op, ast.In) else operate("!", found)

        links = [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return links[0]() if len(links) == 1 else self._junction(True, links)

    def _junction(self, is_and: bool, parts: Sequence[_Thunk]) -> bool | Value:
        first = _truth(parts[0]())
        if len(parts) == 1 or first is (not is_and):
            return first
        rest = partial(self._junction, is_and, parts[1:])
        if not isinstance(first, Value):
            return rest()
        block, second = self._aside(rest)
        if block.is_empty:
            symbol, left = "&&" if is_and else "||", use(term_of(first))
            node = tree.Chain(here(), (left.node_here(), second.node_here()), ((symbol, here()),))
            joined = derive(node, [left, _as_if_here(second, self._trace)])
            joined.makers = left.makers | second.makers
            return Value(joined)
        sides = [(block, second), self._aside(lambda: not is_and)]
        chosen = self._branching(first, sides if is_and else sides[::-1]).astype("bool")
        term_of(chosen).makers = term_of(first).makers | second.makers
        return chosen

    def _first_deciding(self, op: ast.boolop, nodes: Sequence[ast.expr]) -> Any:
        first = self.value(nodes[0])
        if len(nodes) == 1:
            return first
        sides: list[_Thunk] = [partial(self._first_deciding, op, nodes[1:]), lambda: first]
        return self._choice(_truth(first), *(sides if isinstance(op, ast.And) else sides[::-1]))

    def _choice(self, condition: bool | Value, then: _Thunk, otherwise: _Thunk) -> Any:
        if not isinstance(condition, Value):
            return (then if condition else otherwise)()
        sides = [self._aside(then), self._aside(otherwise)]
        if not all(block.is_empty for block, _ in sides):
            return self._branching(condition, sides)
        chosen = terms.operate("?:", term_of(condition), *(_as_if_here(term, self._trace) for _, term in sides))
        aliases = frozenset(memory for _, term in sides for memory in term.arrays)
        if aliases or any(term.why_read_only for _, term in sides):
            chosen.aliases, chosen.why_read_only = aliases, f"the choice between arrays at {here()} makes a copy"
        return Value(chosen)

    def _aside(self, evaluate: _Thunk) -> tuple[Block, Term]:
        """Evaluate what may be skipped. It needs a branch of its own only if it has statements, as a call can."""
        with self._trace.nested() as block:
            return block, use(term_of(evaluate()))

    def _branching(self, condition: Value, sides: Sequence[tuple[Block, Term]]) -> Value:
        if any(term.shape for _, term in sides):
            raise misuse("this choice between arrays needs an `if` statement")
        cell, test = Cell(self._trace, "choice"), control.condition_node(condition)
        for block, term in sides:
            with self._trace.nested(block):
                cell.write(Value(term))
        self._trace.add(tree.If(here(), test, *(block.finished(here()) for block, _ in sides)))
        return cell.read()


def _as_if_here(term: Term, trace: Trace) -> Term:
    """A term from a block that turned out to need no statements, for use at once as an operand."""
    block = term.block and trace.block
    return replace(term, block=block, memory=None, made_at=trace.clock, slot=None)


def _attributes() -> str:
    return ", ".join(f"`.{name}`" for name in dir(Value) if not name.startswith("_"))


def _truth(value: Any) -> bool | Value:
    if not isinstance(value, Value):
        return bool(value)
    control.condition_node(value)
    return value


def _is_boolean(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_boolean, node.values))
    return isinstance(node, ast.Compare) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))
