"""What goes into the archive, as units that one process builds apart from the rest."""

import runpy
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tools.bench.models import MODELS
from tools.bench.row import Row
from tools.bench.rows import ROWS
from tools.bench.sweeps import read_sweep
from tools.gpu import building, gpt2, llama
from tools.gpu.building import Built
from tools.gpu.jobs import ROOT, is_chosen

PROGRAMS = ROOT / "test" / "python" / "gpu_programs.py"
_LIBRARIES = ("numpy", "torch", "cupy", "jax")


@dataclass(frozen=True)
class Settings:
    only: list[str]
    sweeps: list[str]
    candidates: int
    programs: str


@dataclass(frozen=True)
class Unit:
    names: list[str]  # Of its jobs.
    build: Callable[[], Built]


def units(settings: Settings) -> list[Unit]:
    """Those with a job that is chosen, in the order of their jobs within each stage. Raises ValueError or OSError."""
    first = Unit(["first/product"], building.first_product)
    arrays = Unit([f"arrays/{name}" for name in _LIBRARIES], partial(building.arrays, _LIBRARIES))
    sizes = ",".join(f"{name}={size}" for name, size in llama.SIZES.items())
    builds = {"gpt2": ({"H": gpt2.HEADS}, f"HEADS={gpt2.HEADS}"), "llama": (llama.SIZES, f'SIZES="{sizes}"')}
    examples = [Unit([f"{n}/answers", f"extras/{n}"], partial(building.example, n, *own)) for n, own in builds.items()]
    every = [first, *_rows(settings), *examples, arrays, *_cases(Path(settings.programs))]
    names = [name for unit in every for name in unit.names]
    if twice := [name for name in set(names) if names.count(name) > 1]:
        raise ValueError(f"two jobs have the name {min(twice)}")
    return [unit for unit in every if any(is_chosen(name, settings.only) for name in unit.names)]


def _rows(settings: Settings) -> Iterator[Unit]:
    named = {f"{'extras' if row.group == 'widths' else 'rows'}/{row.name}": row for row in ROWS}
    named |= {f"sweeps/{row.name}": row for path in settings.sweeps for row in read_sweep(Path(path))}
    named |= {f"plans/{row.name}": row for row in ROWS if _has_plans(row)}
    programs: dict[object, dict[str, Row]] = {}
    for name, row in named.items():
        if is_chosen(name, settings.only):
            programs.setdefault((row.source, row.fn, row.dtype), {})[name] = row
    for rows in programs.values():
        yield Unit(list(rows), partial(building.rows, rows, settings.candidates))
    yield from (Unit([f"rows/{row.name}"], partial(building.model, row)) for row in MODELS)


def _has_plans(row: Row) -> bool:
    return row.group == "attention" or (row.flops > 0 and row.group not in ("explicit", "gradients"))


def _cases(file: Path) -> Iterator[Unit]:
    sys.path.insert(0, str(file.parent))
    if (builds := runpy.run_path(str(file)).get("BUILDS")) is None:
        raise ValueError(f"{file} does not define BUILDS")
    for case, arch, plan in sorted(builds, key=lambda build: build[1] != building.ARCH):
        name = f"kernels/{case.name}" + f" as {plan}" * bool(plan) + f" ({arch})" * (arch != building.ARCH)
        yield Unit([name], partial(building.case, name, case, arch, plan))
