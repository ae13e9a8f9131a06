"""Questions about the statements of a tile kernel: their units, what feeds them, and their layouts."""
