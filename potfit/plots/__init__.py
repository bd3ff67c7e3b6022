"""Plots of errors, fits and potentials. Each draws on `ax` or a new figure, and returns axes."""

from potfit.plots.curves import dimer_curves, equation_of_state
from potfit.plots.errors import error_distribution, errors_by, parity, uncertainty
from potfit.plots.history import training_curves
from potfit.plots.properties import property_curve

__all__ = [
    "dimer_curves",
    "equation_of_state",
    "error_distribution",
    "errors_by",
    "parity",
    "property_curve",
    "training_curves",
    "uncertainty",
]
