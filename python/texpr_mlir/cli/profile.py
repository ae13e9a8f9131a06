"""`texpr profile`."""

import json
import statistics
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.inputs import read_inputs
from texpr_mlir.cli.programs import SIMULATED, archs_to_run, check_file, only_entry_point
from texpr_mlir.folders import write_files
from texpr_mlir.pipelines.results import Probes
from texpr_mlir.runtime.gpu import Gpu
from texpr_mlir.runtime.program import Program, default_backend
from texpr_mlir.sim import Simulator
from texpr_mlir.timeline import PARAMETER, Page, Region, Timeline, as_trace

_MAX_WORDS = 2**28


def execute(flags: Namespace) -> int:
    timeline, on_gpu = Timeline(flags.blocks, flags.events), (flags.on or default_backend()) == "gpu"
    if timeline.words > _MAX_WORDS:
        raise UsageError("--blocks and --events ask for a record of more than 2 GiB")
    if flags.arch and len(flags.arch) > 1:
        raise UsageError("a profile is of one architecture\nhelp: give --arch only one")
    compilation = check_file(flags)
    name = only_entry_point(compilation, flags)
    compilation.signature(name).refuse_allocating("be profiled")
    inputs = read_inputs(compilation.signature(name), flags)
    with ExitStack() as stack:
        gpu = stack.enter_context(Gpu()) if on_gpu else None
        archs = archs_to_run(compilation, flags, gpu.arch if gpu else SIMULATED)
        lowered = compilation.lower(name, archs, probes=Probes(timeline=timeline))[-1]
        program = Program(compilation.bundle([lowered], flags.ptxas), compilation.source)
        device = gpu or stack.enter_context(Simulator(lowered.arch))
        arguments = inputs.arguments_for(program) | {PARAMETER: np.zeros(timeline.words, np.uint64)}
        for _ in range(1 + on_gpu):  # The first run loads the kernels.
            record = program.run(arguments, on=device)[PARAMETER]
    pages, path = timeline.read(record, lowered.regions), flags.output or Path(f"{name}.trace.json")
    write_files(path.parent, {path.name: json.dumps(as_trace(pages, device.description)).encode()})
    for loss in timeline.losses(record, pages):
        print(f"warning: {loss}", file=sys.stderr)
    print(f"{name} on {device.description}: {len(pages)} warps in {path}")
    _print_summary(pages, "cycles" if on_gpu else "steps")
    return 0


def _print_summary(pages: list[Page], unit: str) -> None:
    times: dict[Region, list[int]] = {}
    for each in (each for page in pages for each in page.slices):
        times.setdefault(each.region, []).append(each.cycles)
    for region, own in times.items():
        print(f"  {region.place}: {region.name}: {len(own)} times, median {statistics.median(own):.0f} {unit}")
