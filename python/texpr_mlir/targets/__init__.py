"""The architectures, and the rules that carry out tile statements with their instructions."""
