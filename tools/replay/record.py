"""Describe what one commit makes of each program. It runs in that commit's checkout, and uses little of it."""

import gc
import hashlib
import itertools
import re
import runpy
from pathlib import Path
from random import Random
from typing import Any

import texpr_mlir as texpr
from texpr_mlir.runtime.program import Program
from tools.gpu import reaching

_GRID, _MAX_POINTS = (1, 16, 100, 128, 1000, 1024, 4096, 16384), 200
_ENTRY = re.compile(r"^\.visible \.entry (\w+)\(.*?^\}", re.MULTILINE | re.DOTALL)
_NOISE = re.compile(r"\s*//.*|^\s*\.(?:loc\b|reg\b.*<).*|^\$L__(?:tmp|func_\w+?)\d+:", re.MULTILINE)
_NUMBERED = re.compile(r"(\$L__BB|__local_depot)\d+|\b((?:__cudart|__internal|texpr_format)_\w+?)(?:_\d+)?\b")
_REGISTER = re.compile(r"(%(?:p|r|rs|rd))\d+")
_BARRIER = re.compile(r"\b(?:bar|barrier|membar|fence)\.")


def normalised(name: str, code: str) -> str:
    r"""Without source lines, and without what depends on the other kernels of the file. Registers count up.

    >>> normalised("f_7", "ld %r1, [f_7_param_0]; // why\n\t.loc 1 2 3\n$L__BB7_2:\nmov %rd1, __cudart_table_7;")
    'ld %r0, [kernel_param_0];\n$L__BB_2:\nmov %rd1, __cudart_table;'
    """
    code, numbers = _NUMBERED.sub(r"\1\2", _NOISE.sub("", code.replace(name, "kernel"))), dict[str, int]()
    code = _REGISTER.sub(lambda found: f"{found[1]}{numbers.setdefault(found[0], len(numbers))}", code)
    return "\n".join(filter(str.strip, code.splitlines()))


def record(job: dict[str, Any]) -> dict[str, Any]:
    source = job["text"] if "text" in job else Path(job["file"])
    try:
        program = texpr.compile(source, job["fn"], job["defines"], job["dtype"], job["arch"])
    except texpr.CompileError as error:
        return {"failure": str(error)}
    bundle, kernels, digests = program.bundle, dict[str, dict[str, Any]](), dict[tuple[str, str], str]()
    counts = {(kernel["arch"], kernel["name"]): kernel for kernel in bundle.manifest["kernels"]}
    for arch in bundle.archs:
        for entry in _ENTRY.finditer(bundle.files[f"{bundle.name}.{arch}.ptx"].decode()):
            code, own = normalised(entry[1], entry[0]), counts[arch, entry[1]]
            digest = digests[arch, entry[1]] = hashlib.sha256(f"{own['shared_bytes']} {code}".encode()).hexdigest()[:12]
            Path(job["folder"], f"{digest}.ptx").write_text(code + "\n")
            kernels.setdefault(arch, {})[digest] = {
                "registers": own["registers"],
                "spilled bytes": own["spill_store_bytes"] + own["spill_load_bytes"],
                "shared bytes": own["shared_bytes"],
                "barriers": len(_BARRIER.findall(code)),
            }
    choices = _choices(program, job["sizes"]) if "sm_90a" in bundle.archs else {}
    return {
        "kernels": kernels,
        "choices": {at: sorted({digests["sm_90a", x] for x in own}) for at, own in choices.items()},
    }


def _choices(program: Program, given: list[dict[str, int]]) -> dict[str, frozenset[str]]:
    """The kernels that an H100 is given at each point of a grid of sizes, if the program takes it."""
    names, random, found = program.signature.sizes, Random(0), {}
    points = list(itertools.islice(itertools.product(_GRID, repeat=len(names)), _MAX_POINTS + 1))
    if len(points) > _MAX_POINTS:
        points = [tuple(random.choices(_GRID, k=len(names))) for _ in range(_MAX_POINTS)]
    for sizes in [*given, *(dict(zip(names, point, strict=True)) for point in points)]:
        try:
            launched = reaching.launched(program, reaching.entries_at(program, sizes), misaligns=False)
        except texpr.LaunchError:
            continue
        found[",".join(f"{name}={size}" for name, size in sizes.items())] = launched
    return found


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As the `texpr` command does.
    supervisor = Path(__file__).parents[2] / "python/texpr_mlir/base/supervisor.py"  # Ours, wherever theirs is.
    runpy.run_path(str(supervisor))["work"](record, lambda: True)
