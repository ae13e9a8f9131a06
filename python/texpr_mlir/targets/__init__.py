"""The rules that carry out tile statements with a GPU's instructions, and the builder of kernels."""
