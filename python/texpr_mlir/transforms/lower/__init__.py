"""Infer what a scheduled program leaves out, and turn it into `scf`, `gpu` and `nvvm`."""
