"""Which variables statements assign, and which of their values can still be read. Unsure, it says that one can."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Live:
    """The variables that may be read after the statements end, and after a `break` or a `continue` among them."""

    after: frozenset[str] = frozenset()
    at_break: frozenset[str] = frozenset()
    at_continue: frozenset[str] = frozenset()


def _names(nodes: Iterable[ast.AST], context: type) -> frozenset[str]:
    found = (inner for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return frozenset(name.id for name in found if isinstance(name.ctx, context))


def assigned_in(*nodes: ast.AST) -> frozenset[str]:
    return _names(nodes, ast.Store)


def only_updated_in(*nodes: ast.AST) -> frozenset[str]:
    """The names that are assigned only by operators such as `+=`, which leave an array the same array."""
    parts = [inner for node in nodes for inner in ast.walk(node)]
    targets = [part.target for part in parts if isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name)]
    return assigned_in(*targets) - assigned_in(*(p for p in parts if isinstance(p, ast.Name) and p not in targets))


def live_before(statements: Sequence[ast.stmt], live: Live) -> frozenset[str]:
    """
    >>> sorted(live_before(ast.parse("a = b\\nif c: d = a").body, Live(frozenset("ad"))))
    ['b', 'c', 'd']
    """
    names = live.after
    for node in reversed(statements):
        names = _before(node, Live(names, live.at_break, live.at_continue))
    return names


def _before(node: ast.stmt, live: Live) -> frozenset[str]:
    match node:
        case ast.If():
            return _names([node.test], ast.Load) | live_before(node.body, live) | live_before(node.orelse, live)
        case ast.For():
            return _names([node.iter], ast.Load) | in_loop(node, live.after).after
        case ast.While():
            return in_loop(node, live.after).after
        case ast.With():
            return _names([item.context_expr for item in node.items], ast.Load) | live_before(node.body, live)
        case ast.Break():
            return live.at_break
        case ast.Continue():
            return live.at_continue
        case ast.Return():
            return _names([node], ast.Load)
        case ast.Assign() | ast.AnnAssign() if node.value:
            return (live.after - assigned_in(node)) | _names([node], ast.Load)
    return live.after | _names([node], ast.Load) | assigned_in(node)


def in_loop(node: ast.For | ast.While, after: frozenset[str]) -> Live:
    """What is live for the body. One pass is enough, as a second trip reads nothing that the first could not."""
    first = live_before(node.body, Live(after, after, after))
    if isinstance(node, ast.For):
        again = after | (first - assigned_in(node.target))
    else:
        again = after | first | _names([node.test], ast.Load)
    return Live(again, after, again)


def can_leave(node: ast.stmt, kinds: tuple[type, ...]) -> bool:
    """Whether a statement of one of these kinds is in `node`, and outside any loop in it."""
    inner = [*node.body, *node.orelse] if isinstance(node, ast.If) else []
    return isinstance(node, kinds) or any(can_leave(statement, kinds) for statement in inner)


def is_endless(node: ast.stmt) -> bool:
    """Whether it is a `while True` that only a `return` ends."""
    if not isinstance(node, ast.While) or not isinstance(node.test, ast.Constant) or not node.test.value:
        return False
    return not any(can_leave(statement, (ast.Break,)) for statement in node.body)
