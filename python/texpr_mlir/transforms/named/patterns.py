"""Apply rewrite patterns.

MLIR's own driver is not used: an exception that crosses it aborts, and it folds ops that later passes want to see.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from mlir import ir

from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.traverse import nested
from texpr_mlir.transforms.edits.rewriting import before

# A pattern builds before the op that it is given. It gives what replaces that op, or None if it does not apply.
Replacement: TypeAlias = ir.OpView | ir.Operation | ir.Value | Sequence[ir.Value]
Pattern: TypeAlias = Callable[[ir.OpView], Replacement | None]


def apply_once(root: ir.OpView, patterns: Sequence[Pattern]) -> bool:
    """Offer each op to the patterns, and say whether any applied."""
    changed = False
    # Later and inner ops go first, so that erasing one leaves no handle to it or into it still to be visited.
    for op in reversed(nested(root)[1:]):
        changed |= any(_rewrite(op, pattern) for pattern in patterns)
    return changed


def _rewrite(op: ir.OpView, pattern: Pattern) -> bool:
    with before(op):
        replacement = pattern(op)
    if replacement is None:
        return False
    if isinstance(replacement, ir.OpView | ir.Operation):
        if replacement.operation == op.operation:
            return True  # It was changed in place.
        replacement = list(replacement.results)
    values = list(replacement) if isinstance(replacement, list | tuple | ir.OpResultList) else [replacement]
    types = [value.type if isinstance(value, ir.Value) else None for value in values]
    if len(types) != len(op.results) or any(t is None or t != r.type for t, r in zip(types, op.results, strict=True)):
        expected = ", ".join(str(result.type) for result in op.results) or "no values"
        found = ", ".join(str(value.type) if isinstance(value, ir.Value) else repr(value) for value in values)
        raise error_at(op, f"a pattern replaces `{op.operation.name}`, which gives {expected}, with {found or 'none'}")
    if any(value == result for value in values for result in op.results):
        raise error_at(op, f"a pattern replaces `{op.operation.name}` with its own result")
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()
    return True
