"""Load and call a bundle. No MLIR."""
