"""Reverse-mode differentiation, from statements to statements. `differentiate.py` is the pass."""
