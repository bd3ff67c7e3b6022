"""The linear atomic cluster expansion."""

from potfit.models.ace.model import ACE

__all__ = ["ACE"]
