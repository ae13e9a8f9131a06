"""Checks of `texpr import` that take long, or need a download."""
