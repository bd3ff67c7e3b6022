"""`check`: will molecular dynamics with this potential hold?"""

from potfit.stability.checking import check

__all__ = ["check"]
