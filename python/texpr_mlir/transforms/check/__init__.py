"""Refuse what cannot be compiled, and prove or guard every access."""
