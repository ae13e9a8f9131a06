"""Passes that turn what other front ends emit, upstream MLIR on tensors, into an entry point of our own ops."""
