"""The folder of a search: its candidates' bundles, and all that has been measured. No MLIR.

It can be built on one machine and measured on another, and either may be stopped and started again.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from texpr_mlir.base.errors import LaunchError
from texpr_mlir.files.folders import write_files
from texpr_mlir.tuning.records import Choices, Sizes

FORMAT_VERSION = 1
TIMED_OUT = "timed out"
_SEARCH, _RESULTS = "search.json", "results.jsonl"


def key_of(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Candidate:
    """`bundle` names a folder, and candidates with the same code have the same. It is None if `problem` says why."""

    sizes: Sizes
    choices: Choices
    bundle: str | None
    problem: str | None = None


@dataclass(frozen=True)
class Result:
    """A time or a count, or else a `problem`."""

    cost: float | None = None
    problem: str | None = None


@dataclass
class Search:
    """The first candidate for each shape is the untuned build."""

    folder: Path
    name: str
    fingerprint: str
    arch: str
    candidates: list[Candidate] = field(default_factory=list)
    is_built: bool = False

    @staticmethod
    def is_in(folder: Path) -> bool:
        return (folder / _SEARCH).is_file()

    @staticmethod
    def read(folder: Path) -> "Search":
        try:
            data = json.loads((folder / _SEARCH).read_bytes())
            if (version := data.pop("format_version")) != FORMAT_VERSION:
                raise ValueError(f"its format version is {version}, and this TExpr reads version {FORMAT_VERSION}")
            search = Search(folder, **{**data, "candidates": [Candidate(**each) for each in data["candidates"]]})
            if not all(each.bundle is None or each.bundle.isalnum() for each in search.candidates):
                raise ValueError("a bundle's name is not made of letters and digits")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise LaunchError(f"error: {folder / _SEARCH} does not describe a search\nnote: {error}") from None
        return search

    def save(self) -> None:
        data = {"format_version": FORMAT_VERSION, **asdict(self)}
        del data["folder"]
        write_files(self.folder, {_SEARCH: json.dumps(data, indent=1).encode()})

    @property
    def shapes(self) -> list[Sizes]:
        return list({key_of(each.sizes): each.sizes for each in self.candidates}.values())

    def candidates_for(self, sizes: Sizes) -> list[Candidate]:
        return [each for each in self.candidates if each.sizes == sizes]

    def bundle_folder(self, bundle: str) -> Path:
        return self.folder / "bundles" / bundle


class Results:
    """Those of one device with one set of weights. Each is on the disk before the next is measured."""

    def __init__(self, search: Search, setting: str, timeout_s: float):
        self._path, self._setting, self._known = search.folder / _RESULTS, setting, dict[str, Result]()
        self._timeout_s = timeout_s
        for line in self._path.read_bytes().splitlines() if self._path.is_file() else ():
            try:
                record: dict[str, Any] = json.loads(line)
                if record["problem"] != TIMED_OUT or record["timeout_s"] >= timeout_s:
                    self._known[record["key"]] = Result(record["cost"] and float(record["cost"]), record["problem"])
            except (ValueError, LookupError, TypeError):
                continue  # An interruption may have cut it short.

    def _key(self, candidate: Candidate) -> str:
        return key_of(self._setting, candidate.sizes, candidate.bundle)

    def of(self, candidate: Candidate) -> Result | None:
        return Result(problem=candidate.problem) if candidate.bundle is None else self._known.get(self._key(candidate))

    def add(self, candidate: Candidate, result: Result) -> None:
        self._known[self._key(candidate)] = result
        record = {"key": self._key(candidate), "sizes": candidate.sizes, "choices": candidate.choices, **asdict(result)}
        with self._path.open("a") as file:
            file.write("\n" + json.dumps(record | {"timeout_s": self._timeout_s}))
