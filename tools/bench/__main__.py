"""See what each benchmark launches, and run it on the simulator at smaller sizes. `tools.gpu` measures them.

python -m tools.bench check --sweep sizes.csv
"""

import argparse
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from tools.bench.check import check
from tools.bench.models import MODELS, describe
from tools.bench.rows import select


def main() -> int:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__, formatter_class=formatter)
    steps = parser.add_subparsers(dest="step", required=True)
    checker = steps.add_parser("check", help="build each row, and run it on the simulator at smaller sizes")
    checker.add_argument("--arch", default="sm_90a")
    checker.add_argument("--sweep", type=Path, action="append", default=[], help="take the rows from this CSV file")
    checker.add_argument("--rows", default="*", help="names or groups, as shell patterns separated by commas")
    models = steps.add_parser("models", help="import and build whole models; count their lines and launches")
    models.add_argument("--arch", default="sm_90a")
    models.add_argument("--rows", default="*", help="a shell pattern of names, such as bert-*")
    flags = parser.parse_args()
    if flags.step == "models":
        for row in (row for row in MODELS if fnmatchcase(row.name, flags.rows)):
            print(describe(row, flags.arch), flush=True)
        return 0
    try:
        rows = select(flags.rows.split(","), flags.sweep)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not rows:
        parser.error(
            f"no row matches {flags.rows}; the rows are {', '.join(row.name for row in select(['*'], flags.sweep))}"
        )
    return check(rows, flags.arch)


if __name__ == "__main__":
    sys.exit(main())
