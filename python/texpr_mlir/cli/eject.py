"""`texpr eject`."""

from argparse import Namespace

from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.programs import check_file


def execute(flags: Namespace) -> int:
    if not flags.mlir:
        raise UsageError("ejecting a program as TExpr source is not supported yet\nhelp: add --mlir to get a module")
    print(check_file(flags).eject_mlir(flags.arch).rstrip("\n"))
    return 0
