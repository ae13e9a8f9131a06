"""Read MLIR's text, and turn MLIR's diagnostics into ours."""

import json
import re
from itertools import accumulate

from mlir import ir

from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.dialect.hints import ASKED, Hint, asking
from texpr_mlir.dialect.native import parse_named
from texpr_mlir.dialect.places import error_at, place_at
from texpr_mlir.dialect.traverse import nested

# MLIR's parser recurses on the C stack.
_MAX_NESTING = 1000
_HINTS = "texpr.hints "


def _diagnostic(item: ir.Diagnostic | ir.DiagnosticInfo) -> Diagnostic:
    notes = [note.message for note in item.notes if not note.message.startswith("see current operation")]
    return Diagnostic(item.message, place_at(item.location), tuple(notes))


def diagnostics_of(error: ir.MLIRError) -> list[Diagnostic]:
    return [_diagnostic(item) for item in error.error_diagnostics] or [Diagnostic(error.message)]


def parse_module(text: str, file: str) -> ir.Module:
    """Parse and verify a module in the current context."""
    depths = accumulate(1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", text))
    if max(depths, default=0) > _MAX_NESTING:
        raise CompileError(Diagnostic(f"{file}: brackets are nested more than {_MAX_NESTING} deep"))
    found: list[Diagnostic] = []

    def collect(item: ir.Diagnostic) -> bool:
        found.append(_diagnostic(item))
        return True

    with ir.Context.current.attach_diagnostic_handler(collect):
        module = parse_named(text, file)
    if module is None:
        raise CompileError(found)
    for op in nested(module.operation) if _HINTS in text else ():
        _migrate_hints(op)
    return module


def _migrate_hints(op: ir.OpView) -> None:
    """Version 0.1 kept a statement's hints in its location, as JSON, and printed them with the debug information."""
    if not op.location.is_a_name() or not (name := op.location.name_str).startswith(_HINTS):
        return
    op.operation.location = op.location.child_loc
    if not len(op.results):
        try:
            hints = json.loads(name.removeprefix(_HINTS))
            op.attributes[ASKED] = asking({mark: Hint(*hint) for mark, hint in hints.items()})
        except (AttributeError, RuntimeError, TypeError, ValueError):
            raise error_at(op, "the hints in this op's location cannot be read") from None
