"""What every part needs: element types, errors, the GPUs as data, and worker processes. No MLIR."""
