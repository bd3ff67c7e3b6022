"""Chains of Langevin dynamics."""
