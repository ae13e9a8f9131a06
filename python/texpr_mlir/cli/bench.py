"""`texpr bench`. Given a folder of bundles, it needs no MLIR."""

import statistics
from argparse import Namespace

from texpr_mlir.api.programs import load
from texpr_mlir.base.errors import LaunchError
from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.inputs import read_inputs
from texpr_mlir.cli.programs import build_program, check_file, unbound
from texpr_mlir.runtime.gpu import Gpu, why_no_gpu
from texpr_mlir.runtime.timing import time_program


def execute(flags: Namespace) -> int:
    flags.file.stat()  # A missing file is the first thing to tell.
    if flags.file.is_dir() and (flags.defines or flags.dtype or flags.arch or flags.ptxas or flags.tuning):
        raise UsageError(
            f"-D, --dtype, --arch, --ptxas and --tuning do not apply to the bundles in {flags.file}, which are built"
        )
    if reason := why_no_gpu():
        raise LaunchError(
            f"error: `texpr bench` needs a GPU, but {reason}\n"
            "help: `texpr run --on sim --stats FILE` counts launches, bytes and instructions without one"
        )
    with Gpu() as gpu:
        program = (
            load(flags.file, flags.fn) if flags.file.is_dir() else build_program(check_file(flags), flags, gpu.arch)
        )
        arguments = read_inputs(unbound(program.signature, program.weights, flags), flags).arguments_for(program)
        times_us = time_program(gpu, program, arguments, flags.repeats)
        print(
            f"{program.signature.name} on {gpu.description}: median {statistics.median(times_us):.1f} us,"
            f" from {min(times_us):.1f} to {max(times_us):.1f}, over {len(times_us)} replays"
        )
    return 0
