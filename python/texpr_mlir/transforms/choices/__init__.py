"""How passes report their decisions, and let a tuner make them."""
