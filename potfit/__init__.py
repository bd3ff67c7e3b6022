"""Fit interatomic potentials with JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from potfit.exceptions import PotfitError, PotfitWarning
from potfit.support.backport import restore_dataclasses

if TYPE_CHECKING:
    from potfit.active.growing import grow
    from potfit.audit.inspection import inspect
    from potfit.data import Dataset, read
    from potfit.data.labels import Label
    from potfit.evaluation.comparison import compare
    from potfit.evaluation.errors import Errors
    from potfit.evaluation.results import evaluate
    from potfit.inference.calculator import Calculator, UncertaintyError, UncertaintyWarning
    from potfit.potential import Potential, load
    from potfit.properties.computing import compute_properties
    from potfit.properties.vibrations import vibrations
    from potfit.stability import check
    from potfit.train import FitResult, fit, fit_stepwise
    from potfit.uncertainty.calibration import calibrate
    from potfit.uncertainty.selection import select

restore_dataclasses()

__version__ = "0.2.0"

__all__ = [
    "Calculator",
    "Dataset",
    "Errors",
    "FitResult",
    "Label",
    "Potential",
    "PotfitError",
    "PotfitWarning",
    "UncertaintyError",
    "UncertaintyWarning",
    "calibrate",
    "check",
    "compare",
    "compute_properties",
    "evaluate",
    "fit",
    "fit_stepwise",
    "grow",
    "inspect",
    "load",
    "read",
    "select",
    "vibrations",
]


# Loaded on first use, so that `import potfit` and `potfit --help` do not wait for jax or ASE.
_HOMES = {
    "Calculator": "potfit.inference.calculator",
    "Dataset": "potfit.data",
    "Errors": "potfit.evaluation.errors",
    "FitResult": "potfit.train",
    "Label": "potfit.data.labels",
    "Potential": "potfit.potential",
    "UncertaintyError": "potfit.inference.calculator",
    "UncertaintyWarning": "potfit.inference.calculator",
    "calibrate": "potfit.uncertainty.calibration",
    "check": "potfit.stability",
    "compare": "potfit.evaluation.comparison",
    "compute_properties": "potfit.properties.computing",
    "evaluate": "potfit.evaluation.results",
    "fit": "potfit.train",
    "fit_stepwise": "potfit.train",
    "grow": "potfit.active.growing",
    "inspect": "potfit.audit.inspection",
    "load": "potfit.potential",
    "read": "potfit.data",
    "select": "potfit.uncertainty.selection",
    "vibrations": "potfit.properties.vibrations",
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
