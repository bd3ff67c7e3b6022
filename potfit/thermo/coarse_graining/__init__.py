"""Beads, and potentials to start from."""
