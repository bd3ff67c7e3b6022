"""Models: functions from parameters and a graph to per-atom energies."""

from potfit.models.ace import ACE
from potfit.models.eam import EAM
from potfit.models.equivariant.network import Equivariant
from potfit.models.lennard_jones import LennardJones
from potfit.models.long_range import Polar
from potfit.models.morse import Morse
from potfit.models.pair_spline import PairSpline
from potfit.models.protocol import Abilities, Model
from potfit.models.sum import Sum
from potfit.models.zbl import ZBL

__all__ = [
    "ACE",
    "EAM",
    "ZBL",
    "Abilities",
    "Equivariant",
    "LennardJones",
    "Model",
    "Morse",
    "PairSpline",
    "Polar",
    "Sum",
]
