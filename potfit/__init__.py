"""Fit interatomic potentials with JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from potfit.backport import restore_dataclasses
from potfit.exceptions import PotfitError

if TYPE_CHECKING:
    from potfit.analysis import inspect
    from potfit.analysis.calibration import calibrate
    from potfit.analysis.comparison import compare
    from potfit.analysis.evaluation import evaluate
    from potfit.analysis.selection import select
    from potfit.analysis.stability import check
    from potfit.calculator import Calculator, UncertaintyError, UncertaintyWarning
    from potfit.data import Dataset, read
    from potfit.metrics import Errors
    from potfit.potential import Potential, load
    from potfit.train import FitResult, fit, fit_stepwise

restore_dataclasses()

__version__ = "0.1.0"

__all__ = [
    "Calculator",
    "Dataset",
    "Errors",
    "FitResult",
    "Potential",
    "PotfitError",
    "UncertaintyError",
    "UncertaintyWarning",
    "calibrate",
    "check",
    "compare",
    "evaluate",
    "fit",
    "fit_stepwise",
    "inspect",
    "load",
    "read",
    "select",
]

# Loaded on first use, so that `import potfit` and `potfit --help` do not wait for jax or ASE.
_HOMES = {
    "Calculator": "potfit.calculator",
    "Dataset": "potfit.data",
    "Errors": "potfit.metrics",
    "FitResult": "potfit.train",
    "Potential": "potfit.potential",
    "UncertaintyError": "potfit.calculator",
    "UncertaintyWarning": "potfit.calculator",
    "calibrate": "potfit.analysis.calibration",
    "check": "potfit.analysis.stability",
    "compare": "potfit.analysis.comparison",
    "evaluate": "potfit.analysis.evaluation",
    "fit": "potfit.train",
    "fit_stepwise": "potfit.train",
    "inspect": "potfit.analysis",
    "load": "potfit.potential",
    "read": "potfit.data",
    "select": "potfit.analysis.selection",
}
_SUBPACKAGES = (
    "data",
    "export",
    "graph",
    "learn",
    "models",
    "plots",
    "thermo",
    "train",
    "uncertainty",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in _SUBPACKAGES:
        return importlib.import_module(f"potfit.{name}")
    raise AttributeError(f"module 'potfit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBPACKAGES])
