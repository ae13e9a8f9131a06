"""Raise loops to structured statements, and group those into kernels."""
