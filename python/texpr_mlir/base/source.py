"""A program's text, and the messages that quote it. No MLIR."""

import linecache
import re
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath

from texpr_mlir.base.errors import CompileError, Diagnostic, LaunchError, Place

LIBRARY = Path(__file__).parents[1] / "library"
BUILT_INS = LIBRARY / "builtins"


@dataclass(frozen=True)
class Source:
    file: str
    text: str

    @property
    def is_mlir(self) -> bool:
        return self.file.endswith(".mlir")

    @property
    def is_python(self) -> bool:
        return self.file.endswith(".py")


def python_source(file: str) -> Source:
    """The text that Python has for one of its files, which may be a notebook's cell."""
    return Source(file, "".join(linecache.getlines(file)))


def read_source(path: Path) -> Source:
    try:
        return Source(str(path), path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].decode().split("\n")
        message = f"the file is not UTF-8: it has the byte {error.object[error.start]:#04x} here"
        diagnostic = Diagnostic(message, Place(str(path), len(lines), len(lines[-1]) + 1), help="save it as UTF-8")
        raise CompileError(diagnostic, {str(path): error.object.decode(errors="replace")}) from None


def texts_for(diagnostics: Iterable[Diagnostic], source: Source | None, known: Container[str] = ()) -> dict[str, str]:
    """Of the files that some messages point into, which a source may have imported."""
    files = {diagnostic.place.file for diagnostic in diagnostics if diagnostic.place}
    texts = {source.file: source.text} if source is not None and source.file not in known else {}
    for file in (file for file in files - texts.keys() if file not in known):
        linecache.checkcache(file)
        texts[file] = python_source(file).text if file.endswith((".py", ".texpr", ".tc")) else ""
    return {file: text for file, text in texts.items() if text}


@contextmanager
def quoting(source: Source | None) -> Iterator[None]:
    """Give the errors that pass through the source line and the caret."""
    try:
        yield
    except CompileError as error:
        error.sources |= texts_for(error.diagnostics, source, error.sources)
        raise
    except LaunchError as error:
        if source is not None:
            error.args = (_quote(str(error), source),)
        raise


def _quote(message: str, source: Source) -> str:
    head, *rest = message.split("\n")
    found = re.fullmatch(r"(.+?):(\d+):(\d+): error: (.*)", head)
    is_quoted = len(rest) > 1 and rest[1].strip() == "^"
    # A bundle knows its source by the file's name alone.
    if found is None or is_quoted or PurePath(found[1]).name != PurePath(source.file).name:
        return message
    diagnostic = Diagnostic(found[4], Place(source.file, int(found[2]), int(found[3])))
    return "\n".join([diagnostic.render({source.file: source.text}), *rest])
