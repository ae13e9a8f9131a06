"""Fit kernels that are written by hand among those that are scheduled, and fill in what they leave out."""
