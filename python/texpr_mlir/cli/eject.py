"""`texpr eject`."""

from argparse import Namespace

from texpr_mlir.cli.programs import check_file


def execute(flags: Namespace) -> int:
    compilation = check_file(flags)
    if flags.gradients:
        print(compilation.eject_gradients(as_mlir=flags.mlir).rstrip("\n"))
        return 0
    print(
        (compilation.eject_mlir if flags.mlir else compilation.eject_source)(flags.arch, bound=flags.bound).rstrip("\n")
    )
    return 0
