"""A tuning file, as values. No MLIR."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from texpr_mlir.base.errors import CompileError, Diagnostic

FORMAT_VERSION = 1
_REACH = 1.25  # A result is taken to hold for sizes this many times smaller or larger.

Sizes = Mapping[str, int]
Choices = Mapping[str, str]
Ranges = Mapping[str, Sequence[int]]  # The least and the greatest value of each size.


@dataclass(frozen=True)
class Entry:
    """The best choices for one shape. With none, the untuned build won."""

    arch: str
    sizes: Sizes
    ranges: Ranges
    choices: Choices
    measured_on: str
    unit: str
    untuned: float
    tuned: float


@dataclass(frozen=True)
class Tuning:
    """Of one entry point. `fingerprint` is that of the program that was measured."""

    fingerprint: str
    entries: tuple[Entry, ...]

    def updated(self, newer: "Tuning") -> "Tuning":
        """Entries for other shapes or architectures are kept, unless the program has changed."""
        kept = [
            entry
            for entry in (self.entries if self.fingerprint == newer.fingerprint else ())
            if all((entry.arch, entry.sizes) != (other.arch, other.sizes) for other in newer.entries)
        ]
        entries = [*kept, *newer.entries]
        for new in newer.entries:
            for other in (each for each in (*kept, *newer.entries) if each.arch == new.arch and each is not new):
                _part(entries, *(_place_of(each, entries) for each in (new, other)))
        return Tuning(newer.fingerprint, tuple(sorted(entries, key=lambda e: (e.arch, *e.sizes.values()))))


def ranges_around(sizes: Sizes) -> Ranges:
    """
    >>> ranges_around({"M": 1, "N": 4096})
    {'M': [1, 1], 'N': [3277, 5120]}
    """
    return {name: [min(n, math.ceil(n / _REACH)), max(n, math.floor(n * _REACH))] for name, n in sizes.items()}


def _place_of(entry: Entry, entries: list[Entry]) -> int:
    return next(n for n, each in enumerate(entries) if (each.arch, each.sizes) == (entry.arch, entry.sizes))


def _part(entries: list[Entry], first: int, second: int) -> None:
    """Two ranges that overlap meet halfway, along the size in which their shapes differ most."""
    a, b = entries[first], entries[second]
    if any(a.ranges[name][0] > b.ranges[name][1] or b.ranges[name][0] > a.ranges[name][1] for name in a.sizes):
        return
    name = max(a.sizes, key=lambda each: abs(math.log((a.sizes[each] + 1) / (b.sizes[each] + 1))))
    middle = math.isqrt(a.sizes[name] * b.sizes[name])
    for place, entry in ((first, a), (second, b)):
        low, high = entry.ranges[name]
        kept = [low, min(high, middle)] if entry.sizes[name] <= middle else [max(low, middle + 1), high]
        entries[place] = replace(entry, ranges={**entry.ranges, name: kept})


def spell(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def print_tunings(tunings: Mapping[str, Tuning]) -> bytes:
    programs = {name: asdict(tunings[name]) for name in sorted(tunings)}
    text = json.dumps({"format_version": FORMAT_VERSION, "entry_points": programs}, indent=2, ensure_ascii=False)
    # Each entry's sizes and ranges go on one line.
    flat = re.compile(r'^( {10}"(?:sizes|ranges)": )(\{\n.*?\n {10}\})', re.MULTILINE | re.DOTALL)
    return (
        flat.sub(lambda found: found[1] + json.dumps(json.loads(found[2]), ensure_ascii=False), text) + "\n"
    ).encode()


def read_tunings(path: Path) -> dict[str, Tuning]:
    """By entry point. Raises `CompileError` for a file of any other form."""
    try:
        data = json.loads(path.read_bytes())
        if (version := data["format_version"]) != FORMAT_VERSION:
            message = f"{path} has format version {version}, and this TExpr reads version {FORMAT_VERSION}"
            raise CompileError(Diagnostic(message, help="tune the program again, into a new file"))
        return {
            name: Tuning(str(tuning["fingerprint"]), tuple(map(_entry, tuning["entries"])))
            for name, tuning in data["entry_points"].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise CompileError(Diagnostic(f"{path} is not a tuning file", notes=(problem,))) from None


def _entry(fields: dict[str, Any]) -> Entry:
    entry = Entry(**{name: fields[name] for name in Entry.__dataclass_fields__})
    numbers = [*entry.sizes.values(), *(end for low, high in entry.ranges.values() for end in (low, high))]
    if not all(type(n) is int and 0 <= n < 2**63 for n in numbers) or entry.ranges.keys() != entry.sizes.keys():
        raise ValueError("each size needs a value and a range, of whole numbers from 0 up to 2^63")
    if not all(isinstance(text, str) for text in (entry.arch, *entry.choices.values())):
        raise ValueError("an architecture and each choice must be a string")
    return entry
