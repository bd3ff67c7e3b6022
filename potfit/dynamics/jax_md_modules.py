"""The two modules of jax-md that potfit uses. Importing this takes seconds, so do it late."""

import importlib.util
import sys

try:
    from jax_md import simulate, space
except (ImportError, AttributeError):
    # The package also imports its networks, whose libraries use private parts of jax and often lag
    # behind its releases. These modules need none of them, and load under a bare package.
    _spec = importlib.util.find_spec("jax_md")
    if _spec is None:
        raise
    sys.modules["jax_md"] = importlib.util.module_from_spec(_spec)
    try:
        from jax_md import simulate, space
    finally:
        del sys.modules["jax_md"]

__all__ = ["simulate", "space"]
