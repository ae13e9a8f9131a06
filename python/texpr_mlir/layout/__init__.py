"""Where the elements of a tile are. Needs no MLIR."""
