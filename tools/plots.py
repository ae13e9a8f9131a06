"""Draw the benchmarks' figures. The file's suffix gives its format."""

from collections.abc import Mapping
from pathlib import Path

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


def plot_ratios(rows: Mapping[str, tuple[float | None, float]], title: str, path: Path) -> None:
    """Each row has its ratio, if it was measured, for a bar, and its target, for a mark."""
    ratios, targets = zip(*rows.values(), strict=True)
    figure = Figure(figsize=(7, 1.2 + len(rows) / 5), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(rows), [ratio or 0 for ratio in ratios])
    axes.bar_label(bars, [f"{ratio:.2f}" if ratio else "not timed" for ratio in ratios])
    axes.scatter(targets, list(rows), marker="|", color="black", label="target")
    axes.set(xlabel="the fastest peer's time over ours", title=title)
    axes.invert_yaxis()
    axes.legend()
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    # Text stays text, and the same figures give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "texpr"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
