"""Print the MLIR of a source file, as the checks leave it."""

import sys
from pathlib import Path

import texpr_mlir as texpr
from texpr_mlir.pipelines.compile import check_module

if __name__ == "__main__":
    print(check_module(texpr.parse(Path(sys.argv[1]).read_text())).module)
