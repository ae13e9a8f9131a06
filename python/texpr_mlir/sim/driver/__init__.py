"""The simulator's side of the stand-in `libcuda.so.1`."""
