"""`python -m texpr_mlir` is the `texpr` command, for a machine on which the package is not installed."""

import sys

from texpr_mlir.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
