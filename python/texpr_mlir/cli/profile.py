"""`texpr profile`. Given a folder that `--build-to` wrote, it needs no MLIR."""

from __future__ import annotations

import json
import statistics
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from texpr_mlir.api.programs import load
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.inputs import read_inputs
from texpr_mlir.cli.programs import SIMULATED, archs_to_run, check_file, only_entry_point, unbound
from texpr_mlir.files.folders import write_files
from texpr_mlir.files.timeline import FORMAT_VERSION, PARAMETER, Page, Region, Timeline, as_trace
from texpr_mlir.runtime.gpu import Gpu
from texpr_mlir.runtime.program import Program, default_backend

_BLOCKS, _EVENTS = 4, 2048
_MAX_WORDS = 2**28


@dataclass(frozen=True)
class _Build:
    """A program that records a timeline, and what it takes to read that."""

    program: Program
    timeline: Timeline
    regions: tuple[Region, ...]

    def save(self, folder: Path) -> None:
        self.program.save(folder)
        described = {
            "format_version": FORMAT_VERSION,
            "images": self.program.bundle.manifest["images"],
            "timeline": asdict(self.timeline),
            "regions": list(map(asdict, self.regions)),
        }
        write_files(folder, {_Build._file_of(self.program): json.dumps(described).encode()})

    @staticmethod
    def read(folder: Path, name: str | None) -> _Build:
        program = load(folder, name)
        try:
            data = json.loads((folder / _Build._file_of(program)).read_bytes())
            if (data["format_version"], data["images"]) == (FORMAT_VERSION, program.bundle.manifest["images"]):
                return _Build(program, Timeline(**data["timeline"]), tuple(Region(**each) for each in data["regions"]))
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            pass
        hint = f"build it with `texpr profile FILE --build-to {folder}`"
        raise LaunchError(f"error: `{program.bundle.name}` in {folder} is not built for a profile\nhelp: {hint}")

    @staticmethod
    def _file_of(program: Program) -> str:
        return f"{program.bundle.name}.regions"


def execute(flags: Namespace) -> int:
    _check_call(flags)
    if flags.build_to:
        _build(flags, SIMULATED).save(flags.build_to)
        print(f"it is built; run it with `texpr profile {flags.build_to}`")
        return 0
    with ExitStack() as stack:
        gpu = stack.enter_context(Gpu()) if (flags.on or default_backend()) == "gpu" else None
        is_built = flags.file.is_dir()
        built = _Build.read(flags.file, flags.fn) if is_built else _build(flags, gpu.arch if gpu else SIMULATED)
        program, timeline, name = built.program, built.timeline, built.program.bundle.name
        signature = unbound(program.signature, program.weights, flags)
        own = tuple(parameter for parameter in signature.parameters if parameter.name != PARAMETER)
        arguments = read_inputs(replace(signature, parameters=own), flags).arguments_for(program)
        arguments |= {PARAMETER: np.zeros(timeline.words, np.uint64)}
        if gpu is None:
            from texpr_mlir.sim import Simulator  # It needs a built package, which running on a GPU does not.
        device = gpu or stack.enter_context(Simulator(program.bundle.archs[-1]))
        for _ in range(2 if gpu else 1):  # The first run loads the kernels.
            record = program.run(arguments, on=device)[PARAMETER]
    pages, path = timeline.read(record, built.regions), flags.output or Path(f"{name}.trace.json")
    write_files(path.parent, {path.name: json.dumps(as_trace(pages, device.description)).encode()})
    for loss in timeline.losses(record, pages):
        print(f"warning: {loss}", file=sys.stderr)
    print(f"{name} on {device.description}: {len(pages)} warps in {path}")
    _print_summary(pages, "cycles" if gpu else "steps")
    return 0


def _timeline(flags: Namespace) -> Timeline:
    return Timeline(flags.blocks or _BLOCKS, flags.events or _EVENTS)


def _check_call(flags: Namespace) -> None:
    flags.file.stat()  # A missing file is the first thing to tell.
    building = flags.defines, flags.dtype, flags.arch, flags.ptxas, flags.tuning, flags.plugins, flags.build_to
    if flags.file.is_dir() and any((*building, flags.blocks, flags.events)):
        raise UsageError(f"the profile in {flags.file} is built, so only --fn, --in, --size, --seed, --on and -o apply")
    if flags.build_to and any((flags.inputs, flags.sizes, flags.on, flags.output)):
        raise UsageError("--build-to runs nothing\nhelp: give --in, --size, --on and -o when you profile the folder")
    if _timeline(flags).words > _MAX_WORDS:
        raise UsageError("--blocks and --events ask for a record of more than 2 GiB")
    if flags.arch and len(flags.arch) > 1:
        raise UsageError("a profile is of one architecture\nhelp: give --arch only one")


def _build(flags: Namespace, arch: str | None) -> _Build:
    compilation, timeline = check_file(flags), _timeline(flags)
    from texpr_mlir.pipelines.results import Probes

    name = only_entry_point(compilation, flags)
    compilation.signature(name).refuse_allocating("be profiled")
    lowered = compilation.lower(name, archs_to_run(compilation, flags, arch), probes=Probes(timeline=timeline))[-1]
    return _Build(Program(compilation.bundle([lowered], flags.ptxas), compilation.source), timeline, lowered.regions)


def _print_summary(pages: list[Page], unit: str) -> None:
    times: dict[Region, list[int]] = {}
    for each in (each for page in pages for each in page.slices):
        times.setdefault(each.region, []).append(each.cycles)
    for region, own in times.items():
        print(f"  {region.place}: {region.name}: {len(own)} times, median {statistics.median(own):.0f} {unit}")
