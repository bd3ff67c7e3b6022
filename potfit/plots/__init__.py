"""Plots of errors, fits and potentials. Each draws on `ax` or a new figure, and returns axes."""

from potfit.plots.curves import dimer_curves, equation_of_state
from potfit.plots.errors import error_distribution, errors_by, parity, uncertainty
from potfit.plots.history import training_curves

__all__ = [
    "dimer_curves",
    "equation_of_state",
    "error_distribution",
    "errors_by",
    "parity",
    "training_curves",
    "uncertainty",
]
