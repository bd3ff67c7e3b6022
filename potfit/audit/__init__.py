"""Testing a data set's labels against each other. Nothing here alters a label."""

from potfit.audit.checks import full_checks, quick_checks
from potfit.audit.problem import Problem

__all__ = ["Problem", "full_checks", "quick_checks"]
