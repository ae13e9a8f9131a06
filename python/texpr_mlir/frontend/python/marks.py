"""Turn keyword arguments into the marks that the text language writes with `@`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from texpr_mlir.frontend.python import terms
from texpr_mlir.frontend.python.places import here
from texpr_mlir.frontend.python.trace import active
from texpr_mlir.frontend.python.values import index_of
from texpr_mlir.frontend.syntax import tree


def marks_of(choices: Mapping[str, Any]) -> tuple[tree.Mark, ...]:
    """The translator judges them. None and False give no mark."""

    def argument(name: str, item: Any) -> tree.Node:
        return tree.Text(here(), item) if isinstance(item, str) else terms.index_node(index_of(item, f"`{name}`"))

    def mark(name: str, choice: Any) -> tree.Mark:
        items = () if choice is True else choice if isinstance(choice, tuple | list) else (choice,)
        return tree.Mark(here(), name, tuple(argument(name, item) for item in items))

    return tuple(mark(name, choice) for name, choice in choices.items() if choice is not None and choice is not False)


@contextmanager
def marked(**choices: Any) -> Iterator[None]:
    """Mark each statement of the block, as `@via(tma)` and its like do: `with texpr.marked(via="tma"):`."""
    if (trace := active()) is None:
        yield
        return
    marks, statements = marks_of(choices), trace.block.statements
    first = len(statements)
    yield
    for position, statement in enumerate(statements[first:], first):
        # A new array is not what the block does, but the call that gives one its value may be.
        if statement is not None and not (
            isinstance(statement, tree.Let) and not isinstance(statement.value, tree.Call)
        ):
            own = tuple(mark for mark in marks if not statement.has_mark(mark.name))
            statements[position] = replace(statement, marks=(*own, *statement.marks))
