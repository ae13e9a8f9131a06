"""`results.json`: a record for each job that has a verdict, by the job's name."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from texpr_mlir.files.folders import write_files
from tools.gpu.jobs import OWN

FORMAT_VERSION = 1

Record = dict[str, Any]


class Verdict(StrEnum):
    RIGHT = "right"  # However slow.
    FAILED = "failed"
    SKIPPED = "skipped"  # The machine lacks what the job needs.


@dataclass
class Results:
    is_rehearsal: bool
    records: dict[str, Record] = field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "Results":
        """Raises ValueError or OSError."""
        try:
            data = json.loads(path.read_bytes())
            if data["format_version"] != FORMAT_VERSION:
                raise ValueError(f"its format version is {data['format_version']}, and must be {FORMAT_VERSION}")
            for record in data["jobs"].values():
                Verdict(record["verdict"])
            return Results(data["is_rehearsal"], data["jobs"])
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} does not hold the results of a visit: {error!r}") from None

    def write(self, path: Path) -> None:
        """Whole or not at all, with a line for each job."""
        head = json.dumps({"format_version": FORMAT_VERSION, "is_rehearsal": self.is_rehearsal})[:-1]
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(record)}" for name, record in self.records.items())
        write_files(path.parent, {path.name: f'{head}, "jobs": {{\n{lines}\n}}}}\n'.encode()})


def fastest(times: dict[str, Record]) -> tuple[str, float] | None:
    """The label and the median, among a record's `ours` or `peers`."""
    timed = [(label, each["median_us"]) for label, each in times.items() if "median_us" in each]
    return min(timed, key=lambda item: item[1], default=None)


def ratio_of(record: Record) -> float | None:
    """The fastest peer's time over ours."""
    peer, own = fastest(record.get("peers", {})), fastest(record.get("ours", {}))
    return peer[1] / own[1] if peer and own else None


def loss_of(record: Record) -> tuple[str, float] | None:
    """The fastest of a row's candidates, and how much longer the compiler's own choice takes, as a fraction."""
    ours = record.get("ours", {})
    best = fastest({label: each for label, each in ours.items() if label != OWN})
    return (best[0], ours[OWN]["median_us"] / best[1] - 1) if best and "median_us" in ours.get(OWN, {}) else None
