"""The ways to carry out a tile statement. `ranking.py` lists them, the fastest first."""
