"""The commands `texpr` and `texpr-opt`."""
