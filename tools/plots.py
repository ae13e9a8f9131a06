"""Draw the benchmarks' figures. The file's suffix gives its format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Curves = dict[str, list[tuple[float, float]]]


def plot_curves(curves: Curves, x_label: str, y_label: str, path: Path) -> None:
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    for label, points in curves.items():
        axes.plot(*zip(*points, strict=True), label=label)
    axes.set_xscale("log", base=2)
    axes.set(xlabel=x_label, ylabel=y_label, ylim=0)
    axes.legend(loc="lower center", ncols=2)
    _save(figure, path)


def plot_ratios(report: Mapping[str, Any], path: Path) -> None:
    """Of what `tools.bench measure --json` wrote: a bar for each row's best folder, and a mark at its target."""
    rows = report["rows"]
    ratios = [max((ours.get("ratio", 0) for ours in row["ours"].values()), default=0) for row in rows.values()]
    figure = Figure(figsize=(7, 1 + len(rows) / 5), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(rows), ratios), [f"{ratio:.2f}" if ratio else "failed" for ratio in ratios])
    axes.scatter([row["target"] for row in rows.values()], list(rows), marker="|", color="black", label="target")
    axes.set(xlabel="the fastest peer's time over ours", title=", ".join(report["machine"].values()))
    axes.invert_yaxis()
    axes.legend()
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    # Text stays text, and the same figures give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "texpr"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
