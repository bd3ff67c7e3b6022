"""Networks with charges and dipoles, and the Coulomb energy of those charges."""

from potfit.models.long_range.polar import Polar

__all__ = ["Polar"]
