"""Put a visit's figures in the manual, and keep its results beside that, for fitting the cost model."""

import re
import statistics
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from texpr_mlir.files.folders import write_files
from tools.gpu.jobs import OWN, STAGES, stage_of
from tools.gpu.results import Record, Results, Verdict, fastest, loss_of, ratio_of

_START, _END = "<!-- `tools.gpu report` writes from here -->\n", "<!-- to here -->\n"
_PLOT = "ratios.svg"


def report(path: Path, manual: Path) -> int:
    """Raises ValueError or OSError."""
    results, text = Results.read(path), manual.read_text()
    if results.is_rehearsal:
        raise ValueError(f"{path} is of a rehearsal, which measures nothing")
    before, _, rest = text.partition(_START)
    if _END not in rest:
        raise ValueError(f"{manual} lacks the lines {_START.strip()} and {_END.strip()}")
    records = results.records
    rows = {name: record for name, record in _in(records, "rows", "extras").items() if "target" in record}
    if not (gpus := _all(records, "gpu")):
        raise ValueError(f"no job in {path} has run on a GPU")
    kept = f"results/{re.sub(r'[^a-z0-9]+', '-', '-'.join([_all(records, 'date')[-1], *gpus]).lower())}.json"
    where = ", ".join([*gpus, *(f"PyTorch {version}" for version in _all(records, "torch"))])
    head = f"Measured on {_cell(where)}, at revision {' and '.join(_all(records, 'revision'))}: [all results]({kept})."
    picture = [f"![The ratio of each row, and its target]({_PLOT})"] * bool(rows)
    said = [_verdicts(records), _rows(rows), _sweeps(_in(records, "sweeps")), _plans(_in(records, "plans"))]
    said += [
        f"{title} with random weights: {_cell(note)}."
        for name, title in {"gpt2": "GPT-2", "llama": "Llama"}.items()
        for job in (f"{name}/answers", f"extras/{name}")
        if (note := records.get(job, {}).get("note"))
    ]
    section = "\n\n".join(filter(None, [head, *picture, *said]))
    if rows:
        from tools.plots import plot_ratios  # Packing needs no Matplotlib.

        plot_ratios(
            {name: (ratio_of(row), row["target"]) for name, row in rows.items()}, where, manual.with_name(_PLOT)
        )
    write_files((manual.parent / kept).parent, {Path(kept).name: path.read_bytes()})
    write_files(
        manual.parent, {manual.name: f"{before}{_START}\n{section}\n\n{_END}{rest.partition(_END)[2]}".encode()}
    )
    print(f"{section}\n\nwrote {manual} and {manual.parent / kept}; see that the README still says what is measured")
    return 0


def _in(records: Mapping[str, Record], *stages: str) -> dict[str, Record]:
    return {name.partition("/")[2]: record for name, record in records.items() if stage_of(name) in stages}


def _all(records: Mapping[str, Record], key: str) -> list[str]:
    return sorted({record[key] for record in records.values() if key in record})


def _cell(value: object) -> str:
    return re.sub(r"[\\|<`*\[]", r"\\\g<0>", " ".join(str(value).split()))


def _table(header: str, lines: Iterable[Iterable[object]]) -> str:
    body = [f"| {' | '.join(map(_cell, line))} |" for line in lines]
    return "\n".join([f"| {header} |", "|---" * (header.count("|") + 1) + "|", *body]) if body else ""


def _verdicts(records: Mapping[str, Record]) -> str:
    def line(stage: str) -> list[object]:
        right, failed, skipped = ([n for n, r in _in(records, stage).items() if r["verdict"] == v] for v in Verdict)
        return [
            stage,
            len(right),
            len(skipped),
            ", ".join(failed[:5]) + f" and {len(failed) - 5} more" * (len(failed) > 5),
        ]

    return _table("Stage | Jobs that are right | Skipped | Failed", map(line, STAGES))


def _rows(rows: Mapping[str, Record]) -> str:
    def line(name: str, row: Record) -> list[object]:
        own, peer, ratio = fastest(row.get("ours", {})), fastest(row.get("peers", {})), ratio_of(row)
        measured = "" if ratio is None else f"{ratio:.2f}" + " (misses)" * (ratio < row["target"])
        times = f"{own[1]:.1f}" if own else row["verdict"], *((peer[0], f"{peer[1]:.1f}") if peer else ("", ""))
        return [name, *times, measured, f"{row['target']:g}"]

    return _table("Row | µs | Fastest peer | Its µs | Ratio | Target", (line(*item) for item in rows.items()))


def _sweeps(rows: Mapping[str, Record]) -> str:
    def lines() -> Iterator[list[object]]:
        for group in _all(rows, "group"):
            own = {name: row for name, row in rows.items() if row.get("group") == group}
            if ratios := {name: ratio for name, row in own.items() if (ratio := ratio_of(row))}:
                worst = ", ".join(f"{name} {ratios[name]:.2f}" for name in sorted(ratios, key=ratios.__getitem__)[:5])
                mean, target = statistics.geometric_mean(ratios.values()), own[min(own)]["target"]
                yield [group, f"{len(ratios)} of {len(own)}", f"{mean:.2f}", f"{target:g}", worst]

    return _table("Sweep | Timed, of those tried | Geometric mean | Target | The worst", lines())


def _plans(rows: Mapping[str, Record]) -> str:
    losses = {name: loss for name, row in rows.items() if (loss := loss_of(row))}
    if not losses:
        return ""
    lost = {name: max(0.0, loss) for name, (_, loss) in losses.items()}
    mean, worst = statistics.geometric_mean(1 + loss for loss in lost.values()) - 1, max(lost, key=lost.__getitem__)
    lines = (
        [name, *(f"{rows[name]['ours'][label]['median_us']:.1f}" for label in (OWN, best)), best, f"{lost[name]:.1%}"]
        for name, (best, _) in losses.items()
    )
    summary = f"Against the best candidate, the cost model's choice loses {mean:.1%} in the geometric mean"
    table = _table("Row | The choice, µs | The best candidate, µs | Which | Loss", lines)
    return f"{summary}, and at most {lost[worst]:.1%}, in {_cell(worst)}.\n\n{table}"
