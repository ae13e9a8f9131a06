"""Collect what passes have to say besides errors: warnings, and the reasons for the scheduler's choices."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from mlir import ir

from texpr_mlir.base.errors import Diagnostic, Severity
from texpr_mlir.dialect.places import line_of, place_of


@dataclass
class Journal:
    warnings: list[Diagnostic] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


_current: ContextVar[Journal] = ContextVar("journal")


@contextmanager
def recording(earlier: Journal | None = None) -> Iterator[Journal]:
    token = _current.set(journal := earlier or Journal())
    try:
        yield journal
    finally:
        _current.reset(token)


def warn(op: ir.OpView, message: str, *notes: str, help: str | None = None) -> None:
    _current.get().warnings.append(Diagnostic(message, place_of(op), notes, help, Severity.WARNING))


def note(op: ir.OpView, text: str) -> None:
    """Add a line to `texpr explain`."""
    line = f"{place}: {text}" if (place := line_of(op)) else text
    if line not in _current.get().notes[-8:]:
        _current.get().notes.append(line)
