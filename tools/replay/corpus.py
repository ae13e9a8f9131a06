"""The programs to replay. They come from this checkout, so both commits build the same text."""

import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from random import Random
from typing import Any

from tools.bench.rows import ROWS
from tools.fuzz.programs import generate
from tools.gpu.gpt2 import HEADS
from tools.round_trip import PROGRAMS

Program = dict[str, Any]  # The arguments of `texpr.compile`, with a `file` or a `text`, and some `sizes` to try.

_FUZZ_SEEDS = range(100)


def programs() -> Iterator[tuple[str, Program]]:
    rows: dict[object, tuple[str, Program]] = {}
    for row in ROWS:
        first = f"rows/{row.name}", _program(row.source, row.fn, {}, row.dtype, ["sm_90a"])
        rows.setdefault((row.source, row.fn, row.dtype), first)[1]["sizes"].append(dict(row.sizes))
    yield from rows.values()
    yield "gpt2/step", _program(PROGRAMS.parents[2] / "examples/gpt2/gpt2.texpr", None, {"H": HEADS}, None, None)
    sys.path.insert(0, str(PROGRAMS.parent))
    for case in runpy.run_path(str(PROGRAMS))["PROGRAMS"]:
        yield f"tests/{case.name}", _program(case.source, case.fn, case.defines, case.dtype, case.archs)
    for seed in _FUZZ_SEEDS:
        sample = generate(Random(seed))
        yield f"fuzz/{seed}", _program(sample.source, None, sample.defines, None, None)


def _program(source: str | Path, fn: str | None, defines: Mapping[str, Any], dtype: str | None, archs: Any) -> Program:
    given = {"text": source} if isinstance(source, str) else {"file": str(source)}
    return given | {"fn": fn, "defines": dict(defines), "dtype": dtype, "arch": archs, "sizes": []}
