"""`texpr build`."""

import sys
from argparse import Namespace

from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.programs import check_file
from texpr_mlir.files.folders import write_bundles
from texpr_mlir.files.host_compiler import with_library, with_object


def execute(flags: Namespace) -> int:
    if flags.folder.exists() and not flags.folder.is_dir():
        raise UsageError(f"-o names a folder, but {flags.folder} is a file")
    if flags.tuning and flags.no_schedule:
        raise UsageError("--tuning chooses schedules, so it cannot go with --no-schedule")
    compilation = check_file(flags)
    bundles = []
    for name in compilation.names:
        lowered = compilation.lower(name, flags.arch, schedule=not flags.no_schedule)
        for warning in compilation.cliffs(lowered):
            print(warning, file=sys.stderr)
        bundle = compilation.bundle(lowered, flags.ptxas)
        bundle = with_object(bundle) if flags.object else bundle
        bundles.append(with_library(bundle) if flags.shared else bundle)
    write_bundles(flags.folder, bundles)
    return 0
