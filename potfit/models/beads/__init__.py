"""Coarse-grained models: a topology, and the terms over it."""
