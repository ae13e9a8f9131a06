"""Put the value of each `where name = value` in the place of its name, as Tensor Comprehensions does.

So a read in it gives indices their ranges, and is made only on the side of a `?:` that names it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from texpr_mlir.frontend import limits
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.wording import error

_MAX_NODES = limits.INLINED_NODES // 10  # That one statement may gain.


def with_bindings(statement: tree.Assignment, bindings: Sequence[tree.Const]) -> tree.Assignment:
    """Each binding sees those before it."""
    if not bindings:
        return statement
    values: dict[str, tree.Node] = {}
    taken = {statement.name, *(bounds.index for bounds in statement.ranges)}
    made = 0

    def copied(part: Any, known: dict[str, tree.Node], depth: int) -> Any:
        nonlocal made
        if isinstance(part, tuple):
            return tuple(copied(item, known, depth) for item in part)
        if not isinstance(part, tree.Node):
            return part
        made += known is not values
        if made > _MAX_NODES or depth > limits.NESTING:
            raise error(statement.place, "with the names after `where` written out, this statement is too large")
        if isinstance(part, tree.Name) and part.text in known:
            return copied(known[part.text], {}, depth)
        return replace(part, **{name: copied(inner, known, depth + 1) for name, inner in vars(part).items()})

    for binding in bindings:
        if binding.name in taken or binding.name in values:
            raise error(binding.place, f"`{binding.name}` already has a meaning in this statement")
        values[binding.name] = copied(binding.value, values, 0)
    written_out: tree.Assignment = copied(statement, values, 0)
    return written_out
