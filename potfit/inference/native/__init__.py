"""The compiled engine: C++ in `source/` that gives what jax gives, several times faster."""
