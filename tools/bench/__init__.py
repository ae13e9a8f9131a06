"""The benchmark suite: TExpr's kernels beside PyTorch's."""
