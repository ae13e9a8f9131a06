"""Generated enumerations import MLIR's classes from a module of this name in their parent package."""

from mlir.ir import *  # noqa: F403
