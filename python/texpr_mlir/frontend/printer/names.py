"""Choose the names of a printed function: the user's own where there are any, and none that hides another."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from texpr_mlir.dialect.specs import SPECS
from texpr_mlir.frontend.syntax.lexer import SPECIAL_WORDS
from texpr_mlir.frontend.translate.builtins import BUILTINS
from texpr_mlir.frontend.translate.program import CONSTANTS, TYPES

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_TAKEN = {
    *SPECIAL_WORDS,
    *BUILTINS,
    *CONSTANTS,
    *TYPES,
    *SPECS,
    "_",
    "undef",
    "pad",
    "bitcast",
    "aligned",
    "alias",
    "ptx",
}


def quoted(name: str) -> str:
    return name if _IDENTIFIER.fullmatch(name) and name not in SPECIAL_WORDS else f"`{name}`"


class Names:
    """`given` are those that cannot change: of parameters, and of the file's functions."""

    def __init__(self, given: Iterable[str], outer: "Names | None" = None):
        self._given = set(given)
        self._scopes: list[set[str]] = [*(outer._scopes if outer else ()), set(self._given)]
        self.of: dict[ir.Value, str] = {}

    def builtin(self, name: str) -> str:
        return f"texpr.{name}" if name in self._given else name

    def is_free(self, name: str) -> bool:
        return name not in _TAKEN and not any(name in scope for scope in self._scopes)

    def new(self, *wishes: str) -> str:
        """The first wish that is free, or else the last with a number."""
        plain = [re.sub(r"\W|^(?=\d)", "_", wish[:100], flags=re.ASCII) or "v" for wish in wishes]
        stem = plain[-1] + "_" * plain[-1][-1].isdigit()
        name = next(filter(self.is_free, itertools.chain(plain, (f"{stem}{n}" for n in itertools.count(2)))))
        self._scopes[-1].add(name)
        return name

    def new_together(self, wishes: Sequence[str]) -> dict[str, str]:
        """Those names, all with the same number if some is taken."""
        suffixes = itertools.chain([""], map(str, itertools.count(2)))
        suffix = next(s for s in suffixes if all(self.is_free(wish + s) for wish in ("Trow", *wishes)))
        return {wish: self.new(wish + suffix) for wish in wishes}

    def define(self, value: ir.Value, *wishes: str) -> str:
        self.of[value] = self.new(*wishes)
        return self.of[value]

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append(set())
        yield
        self._scopes.pop()
