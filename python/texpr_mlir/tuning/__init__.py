"""Tuning ahead of time: its file, the search, and the measuring of candidates, which needs no MLIR."""
