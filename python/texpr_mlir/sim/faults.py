"""What the simulator raises when a kernel does something that hardware might let pass."""

from dataclasses import dataclass
from pathlib import Path

from texpr_mlir.base.errors import Diagnostic, Place


@dataclass(frozen=True)
class Site:
    """Where an instruction stands: in the PTX, and in the source if a `.loc` says."""

    opcode: str
    ptx: Place
    source: Place | None = None
    used_bytes: int | None = None  # The mask of a `.pragma "used_bytes_mask"` before it.

    @property
    def place(self) -> Place:
        return self.source or self.ptx

    def __str__(self) -> str:
        return f"`{self.opcode}` at {self.place}" + (f" ({self.ptx.file}:{self.ptx.line})" if self.source else "")


class Fault(Exception):
    """A fault in a kernel. If it is raised with no `site`, the instruction being decoded or run becomes that."""

    def __init__(self, message: str, *notes: str, thread: int | None = None, site: Site | None = None):
        super().__init__(message)
        self.message = message
        self.notes = list(notes)
        self.thread = thread
        self.site = site

    def __str__(self) -> str:
        place = self.site.place if self.site else None
        return Diagnostic(self.message, place, tuple(self.notes)).render({place.file: _text(place)} if place else {})


def _text(place: Place) -> str:
    try:
        path = Path(place.file)
        return path.read_text(errors="replace") if path.is_file() else ""
    except OSError:
        return ""
