"""Training step by step."""
