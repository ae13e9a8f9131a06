"""Pack the test programs where MLIR is installed, then run them on a GPU machine.

python -m tools.gpu_tests build build/gpu_tests.zip
PYTHONPATH=python python -m tools.gpu_tests run build/gpu_tests.zip
"""

import argparse
import runpy
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from tools.gpu_tests.run import MODES, run

PROGRAMS = Path(__file__).parents[2] / "test" / "python" / "programs.py"


def main() -> int:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_tests", description=__doc__, formatter_class=formatter)
    steps = parser.add_subparsers(dest="step", required=True)
    builder = steps.add_parser("build", help="write bundles, inputs and expected outputs to one archive")
    builder.add_argument("--programs", type=Path, default=PROGRAMS, help="a Python file that defines PROGRAMS")
    runner = steps.add_parser("run", help="run the archive's programs, with aligned and with misaligned pointers")
    runner.add_argument("--modes", default="plain,memcheck,racecheck", help=f"some of {','.join(MODES)}")
    runner.add_argument("--timeout", type=float, default=20, help="seconds after which a plain run counts as hung")
    runner.add_argument("--log", type=Path, help="write all that the workers print here")
    for step in (builder, runner):
        step.add_argument("archive", type=Path)
        step.add_argument("--cases", default="*", help="names, as shell patterns separated by commas")
    flags = parser.parse_args()

    def is_chosen(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in flags.cases.split(","))

    if flags.step == "build":
        from tools.gpu_tests.build import build  # The other step runs where there is no MLIR.

        sys.path.insert(0, str(flags.programs.parent))
        cases = runpy.run_path(str(flags.programs))["PROGRAMS"]
        return build([case for case in cases if is_chosen(case.name)], flags.archive)
    modes = flags.modes.split(",")
    if not set(modes) <= set(MODES):
        parser.error(f"the modes are {', '.join(MODES)}")
    if not flags.archive.is_file():
        parser.error(f"there is no {flags.archive}; run the build step first")
    return run(flags.archive, is_chosen, modes, flags.timeout, flags.log)


if __name__ == "__main__":
    sys.exit(main())
