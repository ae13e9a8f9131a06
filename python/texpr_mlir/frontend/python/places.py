"""Where in the user's Python something is being done."""

import linecache
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path

from texpr_mlir.base.errors import CompileError, Diagnostic, Place

_NOT_THE_USERS = (str(Path(__file__).parents[2]) + "/", contextmanager.__code__.co_filename)
_pinned: ContextVar[Place | None] = ContextVar("pinned", default=None)


def place_in(file: str, line: int, offset_bytes: int) -> Place:
    """Python counts a column in bytes of UTF-8, from 0."""
    before = linecache.getline(file, line).encode()[:offset_bytes]
    return Place(file, line, (len(before.decode(errors="ignore")) or offset_bytes) + 1)


def here() -> Place:
    """The part of a script that is being read, or else the expression that has called into this package."""
    if place := _pinned.get():
        return place
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    line, _, offset_bytes, _ = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return place_in(frame.f_code.co_filename, line or frame.f_lineno, offset_bytes or 0)


@contextmanager
def pinned(place: Place) -> Iterator[None]:
    token = _pinned.set(place)
    try:
        yield
    finally:
        _pinned.reset(token)


def sources_of(diagnostics: Iterable[Diagnostic]) -> dict[str, str]:
    files = {diagnostic.place.file for diagnostic in diagnostics if diagnostic.place}
    return {file: "".join(linecache.getlines(file)) for file in files}


def misuse(message: str, *notes: str, help: str | None = None) -> CompileError:
    diagnostic = Diagnostic(message, here(), notes, help)
    return CompileError(diagnostic, sources_of([diagnostic]))


def names_given_here() -> list[str]:
    """The variables that the current line assigns, so that the IR and messages can use the user's own names."""
    place = here()
    line = linecache.getline(place.file, place.line)
    assigned = re.fullmatch(r"\s*(\w+)\s*=\s*", line[: place.column - 1])
    entered = re.search(r"\bas\s+(\([\w\s,]+\)|\w+)", line[place.column - 1 :])
    found = assigned or entered or re.match(r"\s*with .*\bas\s+(\([\w\s,]+\)|\w+)\s*:", line)
    return re.findall(r"\w+", found[1]) if found else []
