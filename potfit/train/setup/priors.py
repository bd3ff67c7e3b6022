"""Fitting on top of fixed priors: the model learns what they leave of the labels."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from potfit.data import Dataset
from potfit.data.labels import LABELS
from potfit.exceptions import PotfitError
from potfit.graph.batch import Loader
from potfit.graph.edges import Edges
from potfit.inference.evaluator import Evaluator
from potfit.models import ZBL, Model, Sum
from potfit.models.beads.model import BeadModel, is_bead_model
from potfit.models.beads.topology import partners_within
from potfit.models.protocol import abilities_of
from potfit.potential import Potential, load
from potfit.train.settings.groups import CUSTOM, Settings
from potfit.train.settings.hooks import Hooks


def with_priors(wanted: Settings, hooks: Hooks) -> Hooks:
    """The hooks, with the priors that the settings name."""
    if wanted.priors and hooks.priors is None:
        if wanted.priors.startswith(CUSTOM):
            raise PotfitError("These settings are for a fit on priors. Pass priors to fit.")
        hooks = dataclasses.replace(hooks, priors=load(wanted.priors))
    if wanted.stream and hooks.topology:
        raise PotfitError("Frames of beads cannot be streamed. Leave the setting stream out.")
    if hooks.priors is None:
        return hooks
    if not is_bead_model(hooks.priors.model):
        raise PotfitError("priors must be one potential of beads. Make it by thermo.make_priors.")
    if hooks.start_from is not None:
        raise PotfitError(
            "start_from brings its own priors. Leave out priors, and keep them fixed by frozen."
        )
    if hooks.model is not None:
        model_on_priors(hooks.model, hooks.priors)
    return hooks


def less_priors(sets: dict[str, Dataset], priors: Potential) -> dict[str, Dataset]:
    """The frames, with the priors' predictions taken off their labels."""
    assert priors.topology is not None
    present = sets["train"].elements
    if absent := [name for name, z in priors.topology.types.items() if z not in present]:
        raise PotfitError(
            f"No training frame has a bead {absent[0]}. Add some, or take it out of the topology."
        )
    predict, remainders = Evaluator(priors), {}
    for name, data in sets.items():
        found = predict(data)
        if not np.isfinite(found.energies).all():
            raise broken_frame(data.place(int(np.isfinite(found.energies).argmin())))
        remainders[name] = data.with_labels(
            {own.name: own.values(data) - found.by_label[own.name] for own in LABELS}
        )
    return remainders


def broken_frame(place: str) -> PotfitError:
    """The error for a frame whose energy is not finite."""
    return PotfitError(
        f"{place}: the potential's energy is not finite. A bond may be far longer than the priors "
        "allow: check that the beads are in the topology's order, and that lengths are in Å."
    )


def exclude_pairs(loaders: Iterable[Loader], priors: Potential, model: Model | str | None) -> None:
    """Take the excluded pairs out of the neighbor lists, if this model will not see them."""
    assert priors.topology is not None
    partners = partners_within(priors.topology, priors.topology.exclusions)
    if partners.size and (model == "pair" or abilities_of(model).only_pairs):
        for loader in loaders:
            loader.edges = without_partners(loader, partners)


def without_partners(loader: Loader, partners: np.ndarray) -> Edges:
    """The loader's edges, less the nearest image of each of `partners_within`."""
    edges = loader.edges
    centers, others = edges.centers, edges.others
    bead = centers % len(partners)
    wanted = np.where(partners[bead] < 0, -1, partners[bead] + (centers - bead)[:, None])
    matches = np.flatnonzero((wanted == others[:, None]).any(axis=1))
    matches = matches[np.argsort(np.linalg.norm(edges.vectors[matches], axis=1), kind="stable")]
    pairs = centers[matches].astype(np.int64) * len(edges.neighbor_counts) + others[matches]
    kept = np.ones(len(centers), bool)
    kept[matches[np.unique(pairs, return_index=True)[1]]] = False
    counts = np.bincount(centers[kept], minlength=len(edges.neighbor_counts))
    return Edges(
        edges.cutoff, edges.atom_counts, counts, edges.neighbors[kept], edges.vectors[kept]
    )


def without_core(model: Model, params: Any) -> tuple[Model, Any]:
    """A model that was built by name, and its start, less the repulsion of nuclei at its end."""
    assert isinstance(model, Sum) and isinstance(model.terms[-1], ZBL)
    return Sum(model.terms[:-1]), params and params | {"model": params["model"][:-1]}


def model_on_priors(model: Model, priors: Potential) -> BeadModel:
    """The priors' terms, and then this model."""
    assert isinstance(priors.model, BeadModel)
    return BeadModel(priors.model.topology, (*priors.model.terms, model))


def params_on_priors(params: Any, priors: Potential, members: int) -> list[Any]:
    """The parameters of `model_on_priors`, for so many members."""
    leading = (members,) * (members > 1)
    fixed = jax.tree.map(lambda leaf: np.broadcast_to(leaf, leading + leaf.shape), priors.params)
    return [*fixed, params]
