"""`texpr sim`."""

import shutil
from argparse import Namespace

from texpr_mlir.cli.flags import UsageError
from texpr_mlir.files.folders import bundle_names, read_bundle


def execute(flags: Namespace) -> int:
    if not flags.words:
        raise UsageError("no command is given\nhelp: write `texpr sim DIR -- COMMAND`")
    if flags.arch and len(flags.arch) > 1:
        raise UsageError("--arch picks the one GPU to simulate")
    if not (names := bundle_names(flags.folder)):
        raise UsageError(f"{flags.folder} holds no bundle\nhelp: make one with `texpr build FILE -o {flags.folder}`")
    if shutil.which(flags.words[0]) is None:
        raise UsageError(f"`{flags.words[0]}` is not an executable file")
    from texpr_mlir.sim import run_command

    arch = flags.arch[0] if flags.arch else read_bundle(flags.folder, names[0]).archs[-1]
    return run_command(flags.folder, flags.words, arch=arch)
