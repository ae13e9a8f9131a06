"""The state of the simulated GPU: its memory, and the registers and barriers of the blocks that are running."""
