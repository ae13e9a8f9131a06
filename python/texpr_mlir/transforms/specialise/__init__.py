"""Give tile kernels their rings, roles and persistence, within the memory that there is."""
