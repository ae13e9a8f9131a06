"""Limits that the compiler and the stub agree on."""

# The stub refuses a larger size, so that sums and small multiples of sizes are known not to overflow.
MAX_SIZE = 2**48
