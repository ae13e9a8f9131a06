"""Compare the kernels that two commits make of the same programs."""
