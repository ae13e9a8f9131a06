"""`texpr check`."""

from argparse import Namespace

from texpr_mlir.cli.programs import check_file


def execute(flags: Namespace) -> int:
    compilation = check_file(flags)
    for signature in map(compilation.signature, compilation.names):
        print(signature)
        for condition in signature.conditions:
            print(f"    require {condition}")
    return 0
