"""Count, with no GPU, what the kernels of one call would do: see docs/benchmarks.md."""
