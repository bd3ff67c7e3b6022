"""The functions and the arithmetic that models are built from."""
