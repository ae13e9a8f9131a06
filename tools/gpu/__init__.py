"""One archive that proves and times every kernel on a GPU machine, which needs neither MLIR nor this repository."""
