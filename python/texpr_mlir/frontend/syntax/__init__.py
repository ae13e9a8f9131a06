"""From text to a syntax tree. Imports no MLIR."""
