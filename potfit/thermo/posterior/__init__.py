"""Chains over a potential's parameters."""
