"""`check`: will molecular dynamics with this potential hold?"""

from potfit.analysis.stability.checking import check
from potfit.analysis.stability.results import Crystal, Finding, Run, Squeeze, Stability

__all__ = ["Crystal", "Finding", "Run", "Squeeze", "Stability", "check"]
