"""Physical properties of a potential."""
