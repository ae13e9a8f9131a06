"""What the user asks of a statement that is still to be scheduled: `@via`, `@pipeline`, `@tile` and the like.

A hint rides on the location of each op that the statement becomes. Passes keep locations, so it outlasts every rewrite
that builds those ops anew.
"""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mlir import ir

from texpr_mlir.dialect.attributes import Choice

_PREFIX = "texpr.hints "


@dataclass(frozen=True)
class Hint:
    choice: Any  # A `Choice`.
    statement: int  # Tells the marked statement from all others in its function.


def with_hints(location: ir.Location, hints: Mapping[str, Hint]) -> ir.Location:
    if not hints:
        return location
    text = json.dumps({name: [hint.choice, hint.statement] for name, hint in hints.items()})
    return ir.Location.name(_PREFIX + text, location)


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> dict[str, Hint]:
    def choice(item: Any) -> Choice:
        return tuple(item) if isinstance(item, list) else item

    return {name: Hint(choice(item), statement) for name, (item, statement) in json.loads(text).items()}


def hints_of(op: ir.OpView) -> Mapping[str, Hint]:
    location = op.location
    if not location.is_a_name() or not location.name_str.startswith(_PREFIX):
        return {}
    return _parse(location.name_str.removeprefix(_PREFIX))


def hint_of(op: ir.OpView, name: str) -> Any:
    """The choice that a statement around `op` made, or None."""
    hint = hints_of(op).get(name)
    return hint and hint.choice
