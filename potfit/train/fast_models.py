"""Building the pair, eam and ace models to suit the data."""

from typing import Any

from potfit.graph.batch import Loader
from potfit.models import ACE, EAM, Model, PairSpline
from potfit.models.eam import starting_density
from potfit.models.lengths import as_lengths
from potfit.train import defaults
from potfit.train.extent import Extent
from potfit.train.model_names import parts_of_name
from potfit.train.pair_start import starting_lennard_jones, starting_morse
from potfit.train.settings import Settings

_KNOTS = 24
# For each element, and for all together, since the memory grows with the square of their sum.
_MOST_FUNCTIONS, _MOST_UNKNOWNS, _FEWEST_FUNCTIONS = 800, 3000, 20
_LABELS_PER_UNKNOWN = 10
# On one core.
SECONDS_PER_ATOM_AND_FUNCTION, _STARTING_SECONDS = 1e-6, 15.0


def choose_fast_model(settings: Settings, loader: Loader, scale: float) -> dict[str, Any]:
    """The settings of the fast model that are open. The data are `scale` times the loader's."""
    name, form = parts_of_name(settings.model).fast, settings.pair_form or "spline"
    chosen: dict[str, Any] = {"pair_form": form} if name == "pair" else {}
    if name == "eam" or (name == "pair" and form == "spline"):
        chosen["knots"] = settings.knots or _KNOTS
    if name == "ace":
        chosen["body_order"] = settings.body_order or 5
        chosen["basis_size"] = settings.basis_size or _basis_size(settings, loader, scale)
    return chosen


def build_fast_model(settings: Settings, loader: Loader, extent: Extent) -> Model:
    """That of the resolved settings, without its core."""
    elements, edges, name = loader.elements, loader.edges, parts_of_name(settings.model).fast
    cutoff, atoms, starts = edges.cutoff, len(edges.neighbor_counts), extent.shortest
    # Beads on priors get no core, so their splines must go on rising.
    closest = () if settings.priors else extent.closest
    if name == "ace":
        assert settings.basis_size and settings.body_order
        neighbors = defaults.rounded(max(edges.neighbor_counts.mean(), 1.0))
        degree = min(settings.max_degree or 5, 6)
        sizes = settings.basis_size, settings.body_order, degree
        return ACE(elements, cutoff, *sizes, as_lengths(starts), neighbors)
    if name == "eam":
        own, other = loader.species[edges.centers], loader.species[edges.others]
        places = (edges.lengths - starts[own, other]) / (cutoff - starts[own, other])
        density = defaults.rounded(max(starting_density(places).sum() / atoms, 0.01))
        return EAM(elements, cutoff, settings.knots or _KNOTS, as_lengths(starts), density, closest)
    if settings.pair_form == "lennard_jones":
        return starting_lennard_jones(loader, starts)
    if settings.pair_form == "morse":
        return starting_morse(loader, starts)
    return PairSpline(elements, cutoff, settings.knots or _KNOTS, as_lengths(starts), closest)


def _basis_size(settings: Settings, loader: Loader, scale: float) -> int:
    """What the labels can determine, and what the budget can pay for."""
    labels, elements = scale * sum(loader.data.label_counts().values()), len(loader.elements)
    size = min(labels / _LABELS_PER_UNKNOWN / elements, _MOST_UNKNOWNS / elements, _MOST_FUNCTIONS)
    if settings.time:
        share = 0.2 if parts_of_name(settings.model).network else 0.7
        seconds = share * (settings.time - _STARTING_SECONDS)
        size = min(size, seconds / (scale * len(loader.species) * SECONDS_PER_ATOM_AND_FUNCTION))
    return max(int(size), _FEWEST_FUNCTIONS)
