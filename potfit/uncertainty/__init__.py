"""Per-atom force uncertainty. `potfit.calibrate` gives a potential one."""

from potfit.inference.estimator import describe_uncertainty, has_uncertainty, uncertainty_limit
from potfit.inference.scale import INTERVAL_90
from potfit.uncertainty.selection import force_uncertainty

__all__ = [
    "INTERVAL_90",
    "describe_uncertainty",
    "force_uncertainty",
    "has_uncertainty",
    "uncertainty_limit",
]
