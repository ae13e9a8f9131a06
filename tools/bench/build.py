"""The step that needs MLIR: a folder for each row, which holds its bundle and shared library."""

import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import texpr_mlir as texpr
from tools.bench.rows import Row


def build(rows: Sequence[Row], folder: Path, arch: str, defines: Mapping[str, str]) -> int:
    compile_once = cache(lambda source, fn, dtype: texpr.compile(source, fn, defines, dtype, arch))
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
