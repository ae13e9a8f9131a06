"""Kernels in which a group of threads shares each row of some reductions."""
