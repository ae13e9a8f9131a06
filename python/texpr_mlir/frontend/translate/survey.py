"""What translating a function needs to know before it reaches the statements that decide it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.wording import error


@dataclass
class Survey:
    rewritten: set[tree.Node] = field(default_factory=set)  # The declarations of what is written again.
    # For each declaration, the calls by a name that may stand for a function, with its place among their arguments.
    passed: dict[tree.Node, list[tuple[str, int]]] = field(default_factory=dict)
    differentiated: set[tree.Node] = field(default_factory=set)  # Those of what a `grad` is taken for.
    leaving: set[tree.Node] = field(default_factory=set)  # Statements after which the block may not go on.
    stoppable: set[tree.Node] = field(default_factory=set)  # Loops that a `break` or `return` can end.
    exits: set[tree.Node] = field(default_factory=set)  # Each `return` that ends a thread.
    returns: list[tree.Return] = field(default_factory=list)
    undeclared: set[str] = field(default_factory=set)  # Names that are written with no `let` or parameter.
    declared: set[str] = field(default_factory=set)  # By a `let` or a loop, in any block.
    calls: set[tree.Call] = field(default_factory=set)  # To functions of the file that nothing hides.
    divisors: set[str] = field(default_factory=set)  # Names that divide a loop's extent, and that it does not declare.
    idle_divisors: dict[str, tree.Name] = field(default_factory=dict)  # Those that no such loop's body names.
    last_write: tree.Name | None = None
    last_write_is_nested: bool = False  # It is to something that a `let` in an inner block declares.
    ends_in_only_return: bool = False


def survey(function: tree.Function, functions: Mapping[str, tree.Function]) -> Survey:
    surveyor = _Surveyor(functions)
    found = surveyor.found
    header = {parameter.name: parameter for parameter in (*function.parameters, *function.results)}
    surveyor.scopes.append(dict(header))
    for parameter in header.values():
        surveyor.note_calls(parameter)
    surveyor.block(function.body)
    found.divisors -= found.declared | found.undeclared | header.keys()
    last = function.body.statements[-1] if function.body.statements else None
    found.ends_in_only_return = found.returns == [last]
    if isinstance(last, tree.Let) and last.value is not None:
        found.last_write, found.last_write_is_nested = tree.Name(last.place, last.name), False
    return found


class _ThreadExit:
    """A kind of statement: a `return` in a `@thread` loop."""


class _Surveyor:
    def __init__(self, functions: Mapping[str, tree.Function]):
        self.functions = functions
        self.found = Survey()
        self.scopes: list[dict[str, tree.Node]] = []
        self._in_thread = False
        self._surveyed: set[tree.Node] = set()
        self._aliases: dict[str, str] = {}  # For a `const` of the function, the name that it stands for.

    def block(self, block: tree.Block | None) -> set[type]:
        """Gives the kinds of statement by which control can leave the block."""
        self.scopes.append({})
        exits: set[type] = set()
        for statement in block.statements if block else ():
            if own := self._statement(statement):
                self.found.leaving.add(statement)
                exits |= own
        self.scopes.pop()
        return exits

    def _statement(self, node: tree.Node) -> set[type]:
        if isinstance(node, tree.Assignment) and not isinstance(node.target, tree.Name):
            self._hide(node)
        for child in node.children():
            if not isinstance(child, tree.Block) and not isinstance(node, tree.Block):
                self.note_calls(child)
        match node:
            case tree.Let():
                self._declare(node.name, node)
            case tree.Const(value=tree.Name() as other):
                self._aliases[node.name] = self._aliases.get(other.text, other.text)
            case tree.LetSeveral():
                for name in node.names:
                    self._declare(name.text, name)
            case tree.Assignment():
                self._hide(node)
                depth = self._write(node.name)
                self.found.last_write = tree.Name(node.place, node.name)
                self.found.last_write_is_nested = depth > 1
            case tree.Return() if self._in_thread:
                self.found.exits.add(node)
                return {_ThreadExit}
            case tree.Block():
                return self.block(node)
            case tree.Turn():
                return self.block(node.body)
            case tree.Return():
                self.found.returns.append(node)
                return {tree.Return}
            case tree.Break():
                return {tree.Break}
            case tree.If():
                return self.block(node.then) | self.block(node.otherwise)
            case tree.Loop() | tree.While():
                if isinstance(node, tree.Loop):
                    self.found.declared.update(index.text for index in node.indices)
                    self._note_divisors(node)
                outer, self._in_thread = self._in_thread, self._in_thread or node.has_mark("thread")
                if exits := self.block(node.body):
                    self.found.stoppable.add(node)
                self._in_thread = outer
                return exits - {tree.Break, None if outer else _ThreadExit}
        return set()

    def _note_divisors(self, loop: tree.Loop) -> None:
        divisors = [name for bound in loop.bounds for name in _divisors(bound)]
        named = {node.text for node in tree.descendants(loop.body) if isinstance(node, tree.Name)} if divisors else ()
        for name in divisors:
            if name.text in named:
                self.found.idle_divisors.pop(name.text, None)
            elif name.text not in self.found.divisors:
                self.found.idle_divisors[name.text] = name
            self.found.divisors.add(name.text)

    def _declare(self, name: str, node: tree.Node) -> None:
        self.scopes[-1][name] = node
        self.found.declared.add(name)

    def _is_local(self, name: str) -> bool:
        return any(name in scope for scope in self.scopes)

    def _hide(self, node: tree.Assignment) -> None:
        """An assignment to a new name declares it."""
        if not self._is_local(node.name):
            self.scopes[-1][node.name] = node
            self.found.undeclared.add(node.name)

    def _write(self, name: str) -> int:
        """Gives the depth of the name's `let`: 1 for the function's own block, and 0 if it has none."""
        for depth in reversed(range(len(self.scopes))):
            if name in self.scopes[depth]:
                self.found.rewritten.add(self.scopes[depth][name])
                return 0 if isinstance(self.scopes[depth][name], tree.Assignment) else depth
        return 0

    def note_calls(self, expression: tree.Node) -> None:
        in_layouts: set[tree.Node] = set()  # `padded(1)` there is no call, whatever the file's functions are named.
        for node in tree.descendants(expression):
            if isinstance(node, tree.Mark) and node.name in ("layout", "spread"):
                in_layouts.update(tree.descendants(node))
            if isinstance(node, tree.Call) and node.name in ("grad", "texpr.grad"):
                for own in (argument.text for argument in node.arguments[1:] if isinstance(argument, tree.Name)):
                    self.found.differentiated.update([scope[own] for scope in self.scopes if own in scope][-1:])
            if isinstance(node, tree.BlockValue) and node not in self._surveyed:
                self._surveyed.add(node)
                last = self.found.last_write, self.found.last_write_is_nested
                if self.block(node.block):
                    raise error(node.place, "`break` and `return` cannot leave a block that gives a value")
                self.found.last_write, self.found.last_write_is_nested = last
            if isinstance(node, tree.Call) and node not in in_layouts:
                self._note_call(node)

    def _note_call(self, node: tree.Call) -> None:
        if (callee := self.functions.get(node.name)) and not self._is_local(node.name):
            self.found.calls.add(node)
            for parameter, argument in zip(callee.parameters, node.arguments, strict=False):
                if parameter.is_mut and (name := tree.root_name(argument)):
                    self._write(name)
            return
        for position, name in enumerate(map(tree.root_name, node.arguments)):
            for declaration in [scope[name] for scope in self.scopes if name in scope][-1:]:
                self.found.passed.setdefault(declaration, []).append(
                    (self._aliases.get(node.name, node.name), position)
                )


def _divisors(extent: tree.Node) -> Iterator[tree.Name]:
    for node in tree.descendants(extent):
        if isinstance(node, tree.Chain):
            for (operator, _), operand in zip(node.operators, node.operands[1:], strict=True):
                if operator == "/":
                    is_product = isinstance(operand, tree.Chain) and all(op == "*" for op, _ in operand.operators)
                    factors = operand.children() if is_product else [operand]
                    yield from (factor for factor in factors if isinstance(factor, tree.Name))
