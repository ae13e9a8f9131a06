"""TExpr, an ahead-of-time tensor compiler. Importing it loads neither MLIR nor NumPy."""

from texpr_mlir.api import compile, load, parse
from texpr_mlir.errors import CompileError, LaunchError

__all__ = ["CompileError", "LaunchError", "compile", "load", "parse"]
