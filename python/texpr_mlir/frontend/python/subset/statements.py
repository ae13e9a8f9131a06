"""Run a script's statements.

The language has `break`, and `return` from an entry point. For `continue`, and `return` from a script that another
calls, what follows the `if` is moved into its branches, so that leaving is only reaching the end:

    if c: continue          if c: pass
    rest               =>   else: rest
"""

import ast
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import Enum, auto
from types import FunctionType
from typing import Any

from texpr_mlir.frontend import limits
from texpr_mlir.frontend.python import control
from texpr_mlir.frontend.python.places import here, misuse
from texpr_mlir.frontend.python.subset.definitions import definition_of
from texpr_mlir.frontend.python.subset.expressions import BINARY, Expressions, unsupported
from texpr_mlir.frontend.python.subset.flow import Live, can_leave, in_loop, is_endless, live_before
from texpr_mlir.frontend.python.subset.variables import Cell, Variables
from texpr_mlir.frontend.python.trace import Block, Trace
from texpr_mlir.frontend.python.values import Value, operate
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.wording import counted

_STEPS = limits.INLINED_NODES // 10  # Statements run for one entry point, unrolled and inlined ones included.


class _Exit(Enum):
    """How statements end, if not by reaching their end."""

    CONTINUE = auto()
    BREAK = auto()
    RETURN = auto()
    ELSEWHERE = auto()  # Every path has left, in a way that is already recorded.


@dataclass(frozen=True)
class _Loop:
    depth: int  # Of its body, in blocks of the program.
    is_unrolled: bool


class Activation:
    """One call of a script. An entry point's has `give`, which records a `return`."""

    def __init__(
        self,
        trace: Trace,
        function: FunctionType,
        arguments: Mapping[str, Any],
        sizes: Mapping[str, Any],
        give: Callable[[Any], None] | None = None,
    ):
        self._trace, self._definition, self._give = trace, definition_of(function), give
        self._variables = Variables(trace, function, arguments, sizes)
        self._expressions = Expressions(trace, function, self._variables)
        self._depth, self._thread_loops = len(trace.blocks), trace.thread_loops
        self._loops: list[_Loop] = []
        self._has_given = False
        self._result: Any = None
        self._result_cells: list[Cell] = []
        self._result_length: int | None = None  # Of what the first `return` in a branch gave: 0 for None, -1 if lone.

    def run(self) -> Any:
        definition = self._definition
        if self._give:
            if self._run(definition.body, Live()) is None and self._has_given and not is_endless(definition.body[-1]):
                with self._expressions.at(definition):
                    raise misuse(f"`{definition.name}` returns a value, but can also reach its end without one")
            return None
        self._run([*definition.body, ast.copy_location(ast.Return(None), definition)], Live())
        if not self._result_length:
            return self._result
        results = tuple(cell.read() for cell in self._result_cells if cell.is_set)
        return results[0] if self._result_length < 0 else results

    def _run(self, statements: Sequence[ast.stmt], live: Live) -> _Exit | None:
        for position, node in enumerate(statements):
            with self._expressions.at(node):
                self._trace.steps += 1
                if self._trace.steps > _STEPS:
                    raise misuse(f"unrolled and inlined, this has more than {_STEPS} statements", help="use `range`")
                if isinstance(node, ast.With):
                    self._with(node, replace(live, after=live_before(statements[position + 1 :], live)))
                    ending = None
                elif not isinstance(node, ast.If | ast.For | ast.While):
                    ending = self._simple(node)
                elif can_leave(node, (ast.Continue,) if self._give else (ast.Continue, ast.Return)):
                    assert isinstance(node, ast.If)
                    return self._if(node, statements[position + 1 :], live)
                else:
                    own = replace(live, after=live_before(statements[position + 1 :], live))
                    ending = self._if(node, [], own) if isinstance(node, ast.If) else self._loop(node, own.after)
            if ending:
                return ending
        return None

    def _simple(self, node: ast.stmt) -> _Exit | None:
        evaluate = self._expressions.value
        match node:
            case ast.Assign():
                value = evaluate(node.value)
                for target in node.targets:
                    self._assign(target, value)
            case ast.AnnAssign() if node.value:
                self._assign(node.target, evaluate(node.value))
            case ast.AugAssign():
                self._update(node)
            case ast.Expr():
                evaluate(node.value)
            case ast.Assert():
                self._assert(node)
            case ast.Return():
                return self._return(node.value and evaluate(node.value))
            case ast.Continue():
                return _Exit.CONTINUE
            case ast.Break():
                return self._break()
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise unsupported(node)
        return None

    def _with(self, node: ast.With, live: Live) -> None:
        if any(can_leave(inner, (ast.Break, ast.Continue, ast.Return)) for inner in node.body):
            raise misuse("`break`, `continue` and `return` cannot leave a `with` block in a script")
        with self._variables.changing([node], live.after), ExitStack() as stack:
            for item in node.items:
                manager = self._expressions.value(item.context_expr)
                maker = getattr(getattr(manager, "gen", None), "gi_frame", None)
                if item.optional_vars or maker is None or not maker.f_globals["__name__"].startswith("texpr_mlir."):
                    raise misuse("in a script, `with` takes `texpr.marked`, `texpr.produce` or `texpr.consume`")
                stack.enter_context(manager)
            self._run(node.body, live)

    def _assign(self, target: ast.expr, value: Any, *, is_index: bool = False) -> None:
        with self._expressions.at(target):
            match target:
                case ast.Name():
                    self._variables.set(target.id, value, is_index=is_index)
                case ast.Subscript():
                    self._array(target)[self._expressions.value(target.slice)] = value
                case ast.Tuple() | ast.List():
                    items = [value] if isinstance(value, Value) else list(value)
                    if isinstance(value, Value) or len(items) != len(target.elts):
                        raise misuse(f"this has {counted(len(target.elts), 'name')} for {counted(len(items), 'value')}")
                    for inner, item in zip(target.elts, items, strict=True):
                        self._assign(inner, item, is_index=is_index)
                case _:
                    raise misuse("a script can assign only to names, elements and slices")

    def _array(self, target: ast.Subscript) -> Value:
        array = self._expressions.value(target.value)
        if not isinstance(array, Value):
            hint = "pass it as a parameter, or make one with `texpr.array`"
            raise misuse(f"a script cannot change a Python `{type(array).__name__}`", help=hint)
        return array

    def _update(self, node: ast.AugAssign) -> None:
        evaluate, name = self._expressions.value, BINARY[type(node.op)]

        def updated(old: Any) -> Any:
            if not isinstance(old, Value) and hasattr(old, f"__i{name}__"):
                raise misuse(f"a script cannot change a Python `{type(old).__name__}`")
            return getattr(operator, f"__i{name}__")(old, evaluate(node.value))

        if isinstance(node.target, ast.Subscript):
            array, key = self._array(node.target), evaluate(node.target.slice)
            array[key] = updated(array[key])
        elif isinstance(node.target, ast.Name):
            self._assign(node.target, updated(self._variables.get(node.target.id)))
        else:
            self._assign(node.target, None)

    def _assert(self, node: ast.Assert) -> None:
        condition = self._expressions.condition(node.test)
        if isinstance(condition, Value):
            control.require(condition)
        elif not condition:
            raise misuse(f"the condition `{ast.unparse(node.test)}` is false")

    def _break(self) -> _Exit:
        loop = self._loops[-1]
        if not loop.is_unrolled:
            self._trace.add(tree.Break(here()))
            return _Exit.ELSEWHERE
        if len(self._trace.blocks) > loop.depth:
            raise misuse(
                "`break` cannot leave an unrolled loop on a condition known only at run time", help="use `range`"
            )
        return _Exit.BREAK

    def _return(self, value: Any) -> _Exit:
        if self._trace.thread_loops > self._thread_loops and value is None:
            self._trace.add(tree.Return(here(), ()))
            return _Exit.ELSEWHERE
        is_certain = len(self._trace.blocks) == self._depth
        if self._give:
            self._give(value)
            self._has_given |= value is not None
        elif is_certain:
            self._result = value
        elif self._loops:
            hint = "assign the result to a variable, and `break`"
            raise misuse("only an entry point can `return` from a loop at run time", help=hint)
        else:
            self._return_from_branch(value)
        return _Exit.RETURN if is_certain else _Exit.ELSEWHERE

    def _return_from_branch(self, value: Any) -> None:
        items = () if value is None else value if isinstance(value, tuple) else (value,)
        length = len(items) if value is None or isinstance(value, tuple) else -1
        if self._result_length not in (None, length):
            raise misuse(f"the branches of `{self._definition.name}` return different numbers of values")
        if any(isinstance(item, Value) and item.ndim for item in items):
            hint = "make the array before the `if`, and fill it in each branch"
            raise misuse("only an entry point can `return` an array from a branch at run time", help=hint)
        self._result_length = length
        if len(items) > len(self._result_cells):
            raise misuse("a branch can `return` several values only if they are written out, as in `return a, b`")
        for cell, item in zip(self._result_cells, items, strict=False):
            cell.write(item)

    def _if(self, node: ast.If, rest: Sequence[ast.stmt], live: Live) -> _Exit | None:
        condition = self._expressions.condition(node.test)
        sides = [*node.body, *rest], [*node.orelse, *rest]
        if not isinstance(condition, Value):
            return self._run(sides[not condition], live)
        if not self._give and len(self._trace.blocks) == self._depth and can_leave(node, (ast.Return,)):
            tuples = (inner for inner in ast.walk(self._definition) if isinstance(inner, ast.Tuple))
            count = max([1, *(len(inner.elts) for inner in tuples)])
            self._result_cells = [Cell(self._trace, self._definition.name) for _ in range(count)]
        needed = live.after | (live.at_continue if rest or can_leave(node, (ast.Continue,)) else frozenset())
        endings = []
        with self._variables.changing([node, *rest], needed):
            before = self._variables.bound
            for side, enter in zip(sides, (control.when(condition), control.otherwise()), strict=True):
                self._variables.bound = dict(before)
                with enter:
                    endings.append(self._run(side, live))
            self._variables.bound = before
        if _Exit.CONTINUE in endings:
            return _Exit.CONTINUE
        return _Exit.ELSEWHERE if all(endings) else None

    def _loop(self, node: ast.For | ast.While, after: frozenset[str]) -> _Exit | None:
        if node.orelse:
            raise misuse("`else` after a loop is not supported in a script")
        live = in_loop(node, after)
        items = self._expressions.value(node.iter) if isinstance(node, ast.For) else None
        if isinstance(node, ast.For) and not isinstance(items, control.Loop):
            return self._unroll(node, items, live)
        with self._variables.changing([node], live.after):
            if isinstance(node, ast.While):
                self._while(node, live)
                return None
            assert isinstance(items, control.Loop)
            names = [inner.id for inner in ast.walk(node.target) if isinstance(inner, ast.Name)]
            with control.inside(items, names) as indices:
                self._assign(node.target, indices, is_index=True)
                self._body(node, live, is_unrolled=False)
        return None

    def _body(self, node: ast.For | ast.While, live: Live, *, is_unrolled: bool) -> _Exit | None:
        self._loops.append(_Loop(len(self._trace.blocks), is_unrolled))
        ending = self._run(node.body, live)
        self._loops.pop()
        return ending

    def _unroll(self, node: ast.For, items: Any, live: Live) -> _Exit | None:
        if isinstance(items, Value):
            raise misuse("a script cannot loop over an array", help="loop over `range(len(x))`")
        for item in itertools.islice(items, _STEPS + 1):
            self._assign(node.target, item, is_index=True)
            ending = self._body(node, live, is_unrolled=True)
            if ending not in (None, _Exit.CONTINUE):
                return None if ending is _Exit.BREAK else ending
        return None

    def _while(self, node: ast.While, live: Live) -> None:
        place = here()
        with self._trace.nested(Block(is_loop=True)) as body:
            condition = self._expressions.condition(node.test)
            test = control.condition_node(condition)
            if not body.is_empty:  # The test needs statements, so it moves into the body.
                with control.when(operate("!", condition)):
                    self._trace.add(tree.Break(place))
                test = control.condition_node(True)
            if condition is not False:
                self._body(node, live, is_unrolled=False)
        self._trace.add(tree.While(place, test, body.finished(place)))
