"""Fitting a potential to labelled frames."""

from potfit.runs.processes import connect
from potfit.train.fitting import fit, fit_stepwise
from potfit.train.gradient.validation import Validation
from potfit.train.result import DivergenceError, FitResult
from potfit.train.settings.hooks import Callback
from potfit.train.state import Status

__all__ = [
    "Callback",
    "DivergenceError",
    "FitResult",
    "Status",
    "Validation",
    "connect",
    "fit",
    "fit_stepwise",
]
