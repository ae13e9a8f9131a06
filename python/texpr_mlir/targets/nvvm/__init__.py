"""Build the body of a kernel in the `scf`, `arith`, `llvm` and `nvvm` dialects."""
