"""Phrases that many diagnostics share."""

import difflib
from collections.abc import Iterable
from itertools import islice

from texpr_mlir.base.errors import CompileError, Diagnostic, Place

_CANDIDATES = 2000  # Comparing with more names than this would make a refusal slow.


def error(place: Place | None, message: str, *notes: str, help: str | None = None) -> CompileError:
    return CompileError(Diagnostic(message, place, notes, help))


def unsupported(place: Place | None, what: str, *notes: str, help: str | None = None) -> CompileError:
    return error(place, f"{what} is not supported yet", *notes, help=help)


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """Offer the known name that `name` is most likely a slip for.

    >>> suggestion("A", ["b", "a"]), suggestion("wieght", ["weight"]), suggestion("x", ["y"])
    ('did you mean `a`?', 'did you mean `weight`?', None)
    """
    others = [other for other in islice(known, _CANDIDATES) if other != name]
    close = [other for other in others if other.lower() == name.lower()] or difflib.get_close_matches(
        name, others, n=1, cutoff=0.65
    )
    return f"did you mean `{close[0]}`?" if close else None


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
