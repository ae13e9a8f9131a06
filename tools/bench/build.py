"""The step that needs MLIR: a folder for each row, which holds its bundle and shared library."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import texpr_mlir as texpr
from texpr_mlir.runtime.program import Program
from tools.bench.row import Row


def build(rows: Sequence[Row], folder: Path, arch: str, defines: Mapping[str, str], tunings: Path | None = None) -> int:
    @cache
    def compile_once(source: str | Path, fn: str, dtype: str) -> Program:
        alike = [row for row in rows if (row.source, row.fn, row.dtype) == (source, fn, dtype)]
        return texpr.compile(source, fn, defines, dtype, arch, tuning=tunings and _tuning_for(alike, tunings))

    failures = 0
    for row in rows:
        shutil.rmtree(folder / row.name, ignore_errors=True)  # An old bundle must not be measured as the new one.
        try:
            program = compile_once(row.source, row.fn, row.dtype)
        except texpr.CompileError as error:
            print(f"{row.name}: {error}")
            failures += 1
            continue
        program.save(folder / row.name)
        kernels = program.bundle.manifest["kernels"]
        print(f"{row.name}: registers {', '.join(str(kernel['registers']) for kernel in kernels)}", flush=True)
        for kernel in kernels:
            spills = [f"spills {kernel['spill_store_bytes']} bytes"] if kernel["spill_store_bytes"] else []
            for warning in (*spills, *kernel["warnings"]):
                print(f"  warning: {kernel['name']}: {warning}")
    return int(failures > 0)


def _tuning_for(rows: Sequence[Row], folder: Path) -> Path | None:
    """The file for the rows of one program. If there is none yet, write what `texpr tune` needs to make it."""
    first = rows[0]
    tuning, source, shapes = (folder / f"{first.name}{suffix}" for suffix in (".tuning.json", ".texpr", ".csv"))
    if tuning.exists():
        return tuning
    folder.mkdir(parents=True, exist_ok=True)
    source.write_text(first.source if isinstance(first.source, str) else first.source.read_text())
    lines = [list(first.sizes), *([row.sizes[name] for name in first.sizes] for row in rows)]
    shapes.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    words = ["texpr", "tune", source, "--fn", first.fn, "--dtype", first.dtype, "--shapes", shapes, "-o", tuning]
    print(f"untuned until you run: {shlex.join(map(str, words))}")
    return None
