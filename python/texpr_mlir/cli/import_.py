"""`texpr import`."""

from argparse import Namespace

from texpr_mlir.api.models import importer
from texpr_mlir.base.dtypes import DType
from texpr_mlir.cli.flags import UsageError


def execute(flags: Namespace) -> int:
    flags.file.stat()  # A missing file is the first thing to tell.
    if flags.folder.exists() and not flags.folder.is_dir():
        raise UsageError(f"-o names a folder, but {flags.folder} is a file")
    models, stem = importer(), flags.file.stem
    models.check_replaceable(flags.folder, stem)
    models.import_program(models.load_program(flags.file), stem, DType(flags.dtype)).write(flags.folder, stem)
    return 0
