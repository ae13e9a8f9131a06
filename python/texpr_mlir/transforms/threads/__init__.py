"""Builders of the kernels that work thread by thread."""
