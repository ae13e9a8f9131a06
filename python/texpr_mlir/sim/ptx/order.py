"""Orders a control-flow graph so that running whoever is earliest makes divergent lanes meet again.

A node comes after everything that reaches it other than around a loop, and a loop's nodes are contiguous. So lanes
that leave a loop or a branch early wait for the rest. Here 1 is the loop's exit:

>>> loop_order({0: [2], 1: [], 2: [1, 3], 3: [2]}, 0)
[0, 2, 3, 1]
"""

from collections.abc import Collection, Mapping, Sequence


def loop_order(successors: Mapping[int, Sequence[int]], entry: int) -> list[int]:
    """The nodes that `entry` reaches, in Bourdoncle's weak topological order."""
    return _order(successors, [entry], successors.keys())


def _order(successors: Mapping[int, Sequence[int]], roots: Sequence[int], nodes: Collection[int]) -> list[int]:
    order = []
    for head, *rest in reversed(_components(successors, roots, nodes)):
        order.append(head)
        if rest:
            order += _order(successors, successors[head], set(rest))
    return order


def _components(
    successors: Mapping[int, Sequence[int]], roots: Sequence[int], nodes: Collection[int]
) -> list[list[int]]:
    """Tarjan's strongly connected components, sinks first. Each starts with the node that it was entered by."""
    components: list[list[int]] = []
    stack: list[int] = []
    position: dict[int, int] = {}
    low: dict[int, int] = {}
    done: set[int] = set()
    walk = [(-1, iter(roots))]
    while walk:
        node, remaining = walk[-1]
        for child in remaining:
            if child not in nodes or child in done:
                continue
            if child not in position:
                position[child] = low[child] = len(stack)
                stack.append(child)
                walk.append((child, iter(successors[child])))
                break
            low[node] = min(low[node], position[child])
        else:
            walk.pop()
            if not walk:
                break
            if low[node] == position[node]:
                components.append(stack[low[node] :])
                done.update(components[-1])
                del stack[low[node] :]
            else:
                low[walk[-1][0]] = min(low[walk[-1][0]], low[node])
    return components
