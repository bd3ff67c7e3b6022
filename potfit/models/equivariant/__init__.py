"""The equivariant network."""

from potfit.models.equivariant.network import Equivariant

__all__ = ["Equivariant"]
