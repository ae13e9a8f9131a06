"""Tools for developers. Each builds where MLIR is installed, and runs on a GPU machine that need not have it."""
