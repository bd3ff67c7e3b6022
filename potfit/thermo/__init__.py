"""Coarse-graining, sampling, and fitting to thermodynamics. See docs/thermodynamics.md."""

from potfit.models.topology import Topology
from potfit.thermo.ensemble_averages import difftre
from potfit.thermo.entropy import relative_entropy
from potfit.thermo.geometry import internal_coordinates
from potfit.thermo.histograms import angular_distribution, radial_distribution
from potfit.thermo.mapping import coarse_grain
from potfit.thermo.posterior import sample_posterior
from potfit.thermo.priors import add_model, bonded_parameters, make_priors
from potfit.thermo.radial_inversion import invert_radial
from potfit.thermo.simulation import reweight, simulate
from potfit.thermo.state import State
from potfit.thermo.targets import (
    AngularDistribution,
    Average,
    Density,
    Pressure,
    RadialDistribution,
)

__all__ = [
    "AngularDistribution",
    "Average",
    "Density",
    "Pressure",
    "RadialDistribution",
    "State",
    "Topology",
    "add_model",
    "angular_distribution",
    "bonded_parameters",
    "coarse_grain",
    "difftre",
    "internal_coordinates",
    "invert_radial",
    "make_priors",
    "radial_distribution",
    "relative_entropy",
    "reweight",
    "sample_posterior",
    "simulate",
]
