"""The step that needs a GPU: hand the rows to a worker, and tabulate what it finds."""

import json
import os
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from texpr_mlir.supervisor import CannotStartError, supervise
from tools.bench.row import Row

WORKER = [sys.executable, "-m", "tools.bench.worker"]


def measure(
    rows: Sequence[Row],
    folders: Sequence[Path],
    repeats: int,
    compiled: bool,
    timeout_s: float,
    output: Path | None,
    sweeps: Sequence[Path] = (),
) -> int:
    os.environ.setdefault("CUDA_DISABLE_PTX_JIT", "1")
    labels = [str(folder) for folder in folders]
    built = {row.name: [label for label in labels if Path(label, row.name).is_dir()] for row in rows}
    rows = [row for row in rows if built[row.name]]
    common = {"repeats": repeats, "compile": compiled, "sweeps": list(map(str, sweeps))}
    jobs = [{"row": row.name, "folders": built[row.name], **common} for row in rows]
    records: dict[str, dict[str, Any]] = {
        row.name: {"group": row.group, "target": row.target, "flops": row.flops, "peers": {}, "ours": {}}
        for row in rows
    }
    report = {"machine": {}, "CUDA_DISABLE_PTX_JIT": os.environ["CUDA_DISABLE_PTX_JIT"], "rows": records}
    try:
        for name, found in _findings(jobs, timeout_s):
            report["machine"] = found.get("machine", report["machine"])
            records[name]["peers"] |= found.get("peers", {})
            records[name]["ours"] |= found["ours"]
            print(f"measured {name}", flush=True)
            if output:  # After every row, in case the machine's time runs out.
                output.write_text(json.dumps(report, indent=2) + "\n")
    except CannotStartError as error:
        print(f"error: the benchmarks cannot start:\n{error}", file=sys.stderr)
        return 1
    print("\n".join([*table(report, labels), *(summary(report, labels) if sweeps else ())]))
    return int(not records or any("failure" in ours for row in records.values() for ours in row["ours"].values()))


def _findings(jobs: list[dict[str, Any]], timeout_s: float) -> Iterator[tuple[str, dict[str, Any]]]:
    """When one folder's kernel takes the worker down, the row is tried again without that folder."""
    while jobs:
        again = []
        for outcome in supervise(WORKER, jobs, timeout_s):
            job = outcome.job
            if job is None:
                continue
            if outcome.failure is None:
                yield job["row"], outcome.result
                continue
            blamed = [outcome.stage] if outcome.stage in job["folders"] else job["folders"]
            failure = "\n".join([outcome.failure, *outcome.printed[-12:]])
            yield job["row"], {"ours": {folder: {"failure": failure} for folder in blamed}}
            if others := [folder for folder in job["folders"] if folder not in blamed]:
                again.append(job | {"folders": others})
        jobs = again


def table(report: dict[str, Any], folders: Sequence[str]) -> Iterator[str]:
    for name, row in report["rows"].items():
        for folder, ours in row["ours"].items():
            if "failure" in ours:
                yield f"FAILED {name} in {folder}: {ours['failure']}"
    machine = ", ".join(report["machine"].values())
    yield f"{machine}; medians in us; the ratio is the fastest peer's time over ours, with * if below the target"
    yield f"{'row':<20}{'peer':>9}{'target':>7}" + "".join(f" |{Path(folder).name[-22:]:>22}" for folder in folders)
    yield " " * 36 + f" |{'us':>9}{'ratio':>7}{'TF/s':>6}" * len(folders)
    for name, row in report["rows"].items():
        peer_us = min((peer["median_us"] for peer in row["peers"].values()), default=float("nan"))
        cells = (_cell(row, row["ours"].get(folder)) for folder in folders)
        yield f"{name:<20}{peer_us:>9.1f}{row['target']:>7.2f}" + "".join(f" |{cell:>22}" for cell in cells)


def summary(report: dict[str, Any], folders: Sequence[str]) -> Iterator[str]:
    """For each group and folder: the geometric mean of the ratios, and the five worst rows."""
    for group in dict.fromkeys(row["group"] for row in report["rows"].values()):
        rows = {name: row for name, row in report["rows"].items() if row["group"] == group}
        for folder in folders:
            found = {name: row["ours"].get(folder, {}).get("ratio") for name, row in rows.items()}
            if ratios := {name: ratio for name, ratio in found.items() if ratio}:
                worst = ", ".join(f"{name} {ratios[name]:.2f}" for name in sorted(ratios, key=ratios.__getitem__)[:5])
                mean = statistics.geometric_mean(ratios.values())
                yield f"{group} in {folder}: {mean:.3f} over {len(ratios)} of {len(rows)} rows; the worst are {worst}"


def _cell(row: dict[str, Any], ours: dict[str, Any] | None) -> str:
    if ours is None or "failure" in ours:
        return "not built" if ours is None else "failed"
    mark = "*" if ours["ratio"] < row["target"] else " "
    return f"{ours['median_us']:>9.1f}{ours['ratio']:>6.3f}{mark}{row['flops'] / ours['median_us'] / 1e6:>6.0f}"
