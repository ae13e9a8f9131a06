"""A product whose result only feeds reductions along one of its dimensions, as in attention, and is never stored."""
