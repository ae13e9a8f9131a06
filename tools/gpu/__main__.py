"""Pack the archive where MLIR is installed, run it on a GPU machine, and put what it found in the manual.

python -m tools.gpu pack build/gpu.pyz
python gpu.pyz --out DIR --minutes 9
python -m tools.gpu report DIR/results.json
"""

import argparse
import os
import sys
from pathlib import Path

from tools.gpu.jobs import ONLY_HELP, ROOT, patterns
from tools.gpu.pack import pack
from tools.gpu.report import report
from tools.gpu.suite import PROGRAMS, Settings

_SWEEPS = ROOT.parent / "shared" / "data"


def main() -> int:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="python -m tools.gpu", description=__doc__, formatter_class=formatter)
    steps = parser.add_subparsers(dest="step", required=True)
    add = steps.add_parser("pack", help="build everything that a GPU is to run, into one file").add_argument
    add("archive", type=Path)
    add("--only", type=patterns, default=["*"], metavar="PATTERNS", help=ONLY_HELP)
    add("--sweep", type=Path, action="append", metavar="CSV", help="sizes to time (default: ../shared/data/*.csv)")
    add("--candidates", type=_positive, default=6, metavar="N", help="plans to time for each row (default: 6)")
    add("--programs", type=Path, default=PROGRAMS, metavar="FILE", help="a Python file that defines BUILDS")
    add("--jobs", type=_positive, default=len(os.sched_getaffinity(0)), metavar="N", help="processes that build")
    add = steps.add_parser("report", help="put a visit's figures in the manual, and keep its results").add_argument
    add("results", type=Path)
    add("--manual", type=Path, default=ROOT / "docs" / "benchmarks.md", metavar="FILE")
    flags = parser.parse_args()
    try:
        if flags.step == "report":
            return report(flags.results, flags.manual)
        sweeps = [str(path.absolute()) for path in flags.sweep or sorted(_SWEEPS.glob("*.csv"))]
        settings = Settings(flags.only, sweeps, flags.candidates, str(flags.programs.absolute()))
        return pack(flags.archive, settings, flags.jobs)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, not `{text}`")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
