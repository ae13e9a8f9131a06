"""Ejecting a program and building that again must give the same PTX. The tests and the fuzzer both judge by this.

python -m tools.round_trip [PATTERN...] [--arch LIST]    takes all the test programs, or those that a pattern names
"""

import argparse
import difflib
import re
import runpy
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError
from texpr_mlir.base.source import Source, read_source
from texpr_mlir.bundle.compilation import Compilation, parse_module
from texpr_mlir.pipelines.results import Lowered

PROGRAMS = Path(__file__).parents[1] / "test" / "python" / "programs.py"


def instructions_of(ptx: str) -> list[str]:
    """Without source lines."""
    return [line for line in ptx.splitlines() if not re.match(r"\s*(\.loc|\.file|\$L__tmp|//|$)", line)]


def difference(compilation: Compilation, name: str, lowered: Sequence[Lowered], ejected: Source) -> list[str]:
    """The first lines in which the build of the ejected text differs from `lowered`."""
    again = Compilation(parse_module(ejected, name, None, None), ejected, name)
    old, new = [str(compilation.signature(name))], [str(again.signature(name))]
    for first, second in zip(lowered, again.lower(name, None, schedule=False), strict=True):
        old += instructions_of(first.ptx)
        new += instructions_of(second.ptx)
    return [] if old == new else list(difflib.unified_diff(old, new, lineterm=""))[:40]


def compilation_of(
    source: str | Path, fn: str | None = None, defines: Any = None, dtype: str | None = None, file: str = "f.texpr"
) -> Compilation:
    given = Source(file, source) if isinstance(source, str) else read_source(source)
    return Compilation(parse_module(given, fn, defines, DType(dtype) if dtype else None), given, fn)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.round_trip")
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--arch", type=lambda text: text.split(","))
    flags, failures = parser.parse_args(), 0
    sys.path.insert(0, str(PROGRAMS.parent))
    for case in runpy.run_path(str(PROGRAMS))["PROGRAMS"]:
        if any(fnmatchcase(case.name, pattern) for pattern in flags.patterns):
            compilation, archs = (
                compilation_of(case.source, case.fn, case.defines, case.dtype),
                case.archs or flags.arch,
            )
            try:
                [name], ejected = compilation.names, Source("ejected.texpr", compilation.eject_source(archs))
                lines = difference(compilation, name, compilation.lower(name, archs), ejected)
            except CompileError as error:
                lines = [str(error)]
            print("differs" if lines else "same", case.name, *(f"\n    {line}" for line in lines), flush=True)
            failures += bool(lines)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
