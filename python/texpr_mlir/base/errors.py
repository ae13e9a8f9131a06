"""What users are told when a program or a call is at fault. Imports no MLIR."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


@dataclass(frozen=True)
class Place:
    """A position in a source file. Lines and columns count from 1; a column counts characters."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Diagnostic:
    """One message: the problem, its causes (`notes`) and its fix (`help`)."""

    message: str
    place: Place | None = None
    notes: tuple[str, ...] = ()
    help: str | None = None
    severity: Severity = Severity.ERROR

    def render(self, sources: Mapping[str, str]) -> str:
        r"""The message as it is printed, quoting the line if `sources` holds the file's text.

        >>> print(Diagnostic("unknown name `A`", Place("f.texpr", 2, 6), help="did you mean `a`?")
        ...       .render({"f.texpr": "{\n y = A\n}"}))
        f.texpr:2:6: error: unknown name `A`
         y = A
             ^
        help: did you mean `a`?
        """
        lines = [f"{f'{self.place}: ' if self.place else ''}{self.severity}: {self.message}"]
        if self.place:
            lines += _quote(sources.get(self.place.file, ""), self.place)
        lines += [f"note: {note}" for note in self.notes]
        if self.help:
            lines.append(f"help: {self.help}")
        return "\n".join(lines)


def _quote(source: str, place: Place, reach: int = 100) -> list[str]:
    """The source line, cut to `reach` characters either side of the place, and a caret under it."""
    lines = source.split("\n")
    if not source or not 1 <= place.line <= len(lines):
        return []
    line, at = lines[place.line - 1].rstrip("\r"), place.column - 1
    start = max(0, at - reach)
    shown = "".join(c if c.isprintable() or c == "\t" else "?" for c in line[start : at + reach])
    indent = "".join(c if c == "\t" else " " for c in line[start:at])
    return [shown, indent + "^"]


class CompileError(Exception):
    """A fault in a program. `str()` gives the command line's message."""

    def __init__(self, diagnostics: Diagnostic | Iterable[Diagnostic], sources: Mapping[str, str] | None = None):
        self.diagnostics = (diagnostics,) if isinstance(diagnostics, Diagnostic) else tuple(diagnostics)
        self.sources = dict(sources or {})
        super().__init__(self.diagnostics, self.sources)

    def __str__(self) -> str:
        return "\n".join(diagnostic.render(self.sources) for diagnostic in self.diagnostics)


class LaunchError(Exception):
    """A fault in a call: its arguments, its data, or the device. `str()` gives the command line's message."""
