"""`texpr build`."""

import os
import re
import sys
from argparse import Namespace
from pathlib import Path

from texpr_mlir.base.source import read_source
from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.programs import check_file
from texpr_mlir.files.folders import write_bundles, write_files
from texpr_mlir.files.host_compiler import with_library, with_object


def execute(flags: Namespace) -> int:
    if flags.folder.exists() and not flags.folder.is_dir():
        raise UsageError(f"-o names a folder, but {flags.folder} is a file")
    if flags.tuning and flags.no_schedule:
        raise UsageError("--tuning chooses schedules, so it cannot go with --no-schedule")
    compilation = check_file(flags)
    bundles = []
    for name in dict.fromkeys(own for each in compilation.names for own in (each, *compilation.passes_of(each))):
        lowered = compilation.lower(name, flags.arch, schedule=not flags.no_schedule)
        for warning in compilation.cliffs(lowered):
            print(warning, file=sys.stderr)
        bundle = compilation.bundle(lowered, flags.ptxas)
        bundle = with_object(bundle) if flags.object else bundle
        bundles.append(with_library(bundle) if flags.shared else bundle)
    write_bundles(flags.folder, bundles)
    if flags.depfile:
        target, *inputs = map(_for_make, [flags.folder / f"{compilation.names[0]}.c", *_inputs(flags)])
        rule = f"{target}: {' '.join(inputs)}\n"
        write_files(flags.depfile.parent, {flags.depfile.name: os.fsencode(rule)})
    return 0


def _inputs(flags: Namespace) -> list[Path]:
    from texpr_mlir.frontend.syntax.imports import paths_needed

    source = read_source(flags.file)
    sources = [flags.file] if source.is_mlir or source.is_python else paths_needed(source.text, source.file)
    return [*sources, *filter(None, [flags.tuning]), *(Path(each) for each in flags.plugins if each.endswith(".py"))]


def _for_make(path: Path) -> str:
    return re.sub(r"[ #:]", r"\\\g<0>", str(path.absolute())).replace("$", "$$")
