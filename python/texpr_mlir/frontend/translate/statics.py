"""Values that exist only at build and are no numbers: layouts and other words, configurations, and functions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from texpr_mlir.frontend.syntax import tree

if TYPE_CHECKING:
    from texpr_mlir.frontend.translate.frame import Frame


@dataclass(frozen=True)
class Word:
    """A string, or a layout in the words of `layout/named.py`."""

    text: str


@dataclass(frozen=True)
class Configuration:
    """Marks that `@with` puts on a statement. Their arguments mean what they do in `frame`."""

    marks: tuple[tree.Mark, ...]
    frame: "Frame"


@dataclass(frozen=True)
class FunctionName:
    """With no item, it is a built-in or the like."""

    name: str
    item: tree.Function | tree.Extern | None


Static = Word | Configuration | FunctionName


def kind_of(static: Static) -> str:
    return {Word: "a layout or a string", Configuration: "a configuration", FunctionName: "a function"}[type(static)]
