"""Running potentials in jax-md."""
