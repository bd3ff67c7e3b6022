"""Coarse-graining, sampling, and fitting to thermodynamics. See docs/thermodynamics.md."""

from potfit.models.beads.topology import Topology
from potfit.thermo.coarse_graining.mapping import coarse_grain
from potfit.thermo.coarse_graining.priors import add_model, bonded_parameters, make_priors
from potfit.thermo.coarse_graining.radial_inversion import invert_radial
from potfit.thermo.fitting.ensemble_averages import difftre
from potfit.thermo.fitting.entropy import relative_entropy
from potfit.thermo.observables.geometry import internal_coordinates
from potfit.thermo.observables.histograms import angular_distribution, radial_distribution
from potfit.thermo.observables.targets import (
    AngularDistribution,
    Average,
    Density,
    Pressure,
    RadialDistribution,
)
from potfit.thermo.posterior.ensemble import sample_posterior
from potfit.thermo.sampling.simulation import reweight, simulate
from potfit.thermo.sampling.state import State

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
