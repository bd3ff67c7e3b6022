"""Fitting linear models by regularised least squares."""
