"""`grow`: the loop that makes its own training frames.

Nothing is imported here, so that the process which computes labels starts without jax.
"""
