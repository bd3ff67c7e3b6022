"""Per-atom force uncertainty. `potfit.calibrate` gives a potential one."""

from potfit.inference.estimator import describe_uncertainty, has_uncertainty, uncertainty_limit
from potfit.inference.passes import force_uncertainty
from potfit.inference.scale import INTERVAL_90

__all__ = [
    "INTERVAL_90",
    "describe_uncertainty",
    "force_uncertainty",
    "has_uncertainty",
    "uncertainty_limit",
]
