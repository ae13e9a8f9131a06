"""Build the benchmarks where MLIR is installed, then measure them on a GPU machine that has PyTorch.

python -m tools.bench build build/bench
PYTHONPATH=python python -m tools.bench measure build/bench --json bench.json
python -m tools.bench plot bench.json ratios.svg
python -m tools.bench check --sweep sizes.csv
"""

import argparse
import json
import sys
from pathlib import Path

from tools.bench.build import build
from tools.bench.check import check
from tools.bench.measure import measure
from tools.bench.rows import select


def main() -> int:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__, formatter_class=formatter)
    steps = parser.add_subparsers(dest="step", required=True)
    builder = steps.add_parser("build", help="write each row's bundle to FOLDER/ROW")
    builder.add_argument("folder", type=Path)
    builder.add_argument("--arch", default="sm_90a")
    builder.add_argument("-D", dest="defines", metavar="NAME=VALUE", action="append", default=[])
    builder.add_argument(
        "--tuning", type=Path, metavar="FOLDER", help="use the tuning files there, or say how to make them"
    )
    measurer = steps.add_parser("measure", help="time the folders against each other and against PyTorch")
    measurer.add_argument("folders", type=Path, nargs="+")
    measurer.add_argument("--json", type=Path, help="write every figure here")
    measurer.add_argument("--repeats", type=int, default=60)
    measurer.add_argument("--compile", action="store_true", help="time torch.compile too")
    measurer.add_argument("--timeout", type=float, default=20, help="seconds after which a kernel counts as hung")
    checker = steps.add_parser("check", help="build each row, and run it on the simulator at smaller sizes")
    checker.add_argument("--arch", default="sm_90a")
    for step in (builder, measurer, checker):
        step.add_argument("--sweep", type=Path, action="append", default=[], help="take the rows from this CSV file")
        step.add_argument("--rows", default="*", help="names or groups, as shell patterns separated by commas")
    plotter = steps.add_parser("plot", help="draw the ratios that `measure --json` wrote")
    plotter.add_argument("json", type=Path)
    plotter.add_argument("picture", type=Path)
    flags = parser.parse_args()

    if flags.step == "plot":
        from tools.plots import plot_ratios  # The GPU machine need not have Matplotlib.

        plot_ratios(json.loads(flags.json.read_text()), flags.picture)
        return 0
    try:
        rows = select(flags.rows.split(","), flags.sweep)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not rows:
        parser.error(
            f"no row matches {flags.rows}; the rows are {', '.join(row.name for row in select(['*'], flags.sweep))}"
        )
    if flags.step == "check":
        return check(rows, flags.arch)
    if flags.step == "build":
        defines = dict(define.partition("=")[::2] for define in flags.defines)
        return build(rows, flags.folder, flags.arch, defines, flags.tuning)
    if missing := [folder for folder in flags.folders if not folder.is_dir()]:
        parser.error(f"{missing[0]} is not a folder; run the build step first")
    timeout_s = flags.timeout * (10 if flags.compile else 1)
    return measure(rows, flags.folders, flags.repeats, flags.compile, timeout_s, flags.json, flags.sweep)


if __name__ == "__main__":
    sys.exit(main())
