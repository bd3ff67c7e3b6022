"""Neighbor search, and the list with a skin. NumPy only."""
