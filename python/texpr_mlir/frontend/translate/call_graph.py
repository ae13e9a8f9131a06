"""Refuse recursion, and calls that would grow a function past the limits, before anything is inlined."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from texpr_mlir.frontend import limits
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate.survey import Survey
from texpr_mlir.frontend.wording import error


@dataclass(frozen=True)
class Bulk:
    """Of a function with its calls inlined."""

    nodes: int
    depth: int


def _nodes(function: tree.Function) -> Iterator[tuple[tree.Node, int]]:
    pending: list[tuple[tree.Node, int]] = [(function, 0)]
    while pending:
        node, depth = pending.pop()
        yield node, depth
        pending += [(child, depth + node.levels) for child in reversed(list(node.children()))]


def check_calls(
    functions: Mapping[str, tree.Function], surveys: Mapping[str, Survey], bulks: dict[tree.Function, Bulk]
) -> None:
    """`bulks` has those of the imported functions, and gains the others."""
    active: list[str] = []

    def visit(function: tree.Function) -> Bulk:
        active.append(function.name)
        nodes = deepest = 0
        calls = surveys[function.name].calls
        for node, depth in _nodes(function):
            nodes, deepest = nodes + 1, max(deepest, depth)
            if not isinstance(node, tree.Call) or node not in calls:
                continue
            if node.name in active:
                cycle = " calls ".join(f"`{name}`" for name in [*active[active.index(node.name) :], node.name])
                reason = "every call is inlined, so recursion would never end"
                raise error(node.place, f"`{node.name}` is recursive", cycle, reason, help="use a loop")
            callee = functions[node.name]
            inner = bulks.get(callee) or (visit(callee) if len(active) < limits.NESTING else None)
            if inner is None or depth + inner.depth > limits.NESTING:
                raise error(
                    node.place, f"once inlined, this call nests deeper than the limit of {limits.NESTING} levels"
                )
            nodes, deepest = nodes + inner.nodes, max(deepest, depth + inner.depth)
            if nodes > limits.INLINED_NODES:
                size = f"more than the limit of {limits.INLINED_NODES} operands and statements"
                raise error(node.place, f"with its calls inlined, `{function.name}` has {size}", help="use a loop")
        active.pop()
        return bulks.setdefault(function, Bulk(nodes, deepest))

    for function in functions.values():
        if function not in bulks:
            visit(function)
