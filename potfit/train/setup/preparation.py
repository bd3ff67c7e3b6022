"""From settings and data to a `Plan`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from potfit.data import Dataset
from potfit.data.dataset import join
from potfit.data.elements import chemical_symbols
from potfit.data.labels import Label
from potfit.data.references import References, reference_energies
from potfit.data.states import State
from potfit.exceptions import PotfitError
from potfit.graph.batch import Loader
from potfit.graph.edges import Edges
from potfit.graph.mesh import mesh_for
from potfit.graph.shapes import frame_work, group_frames
from potfit.graph.table import Shape
from potfit.models import Equivariant, Model, Sum
from potfit.models.description import has_custom_part, rebuild
from potfit.models.protocol import abilities_of
from potfit.support.machine import device_profile
from potfit.train.settings.groups import LEAST_SQUARES, POOLED_LOSS, REFERENCES, Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.schema import parts_of_name
from potfit.train.settings.terms import (
    active_terms,
    has_weighted_label,
    weigh_groups,
    with_energy_weight,
)
from potfit.train.setup import defaults, fine_tuning
from potfit.train.setup.charge_states import (
    less_state_energies,
    state_energies,
    takes_states,
    with_electrons,
)
from potfit.train.setup.energy_zero import references_beside
from potfit.train.setup.extent import MOST_REPEATS, extent_of, repeated, repeats_of
from potfit.train.setup.inputs import SPLIT_VERSION, Inputs, audit, hold_out, hold_out_of_stream
from potfit.train.setup.layout import Layout
from potfit.train.setup.model_building import build_named_model
from potfit.train.setup.plan import PackedSet, Plan
from potfit.train.setup.priors import exclude_pairs, less_priors, without_core
from potfit.train.setup.stream_summary import StreamSummary
from potfit.train.setup.vacancies import VACANCY_REPEATS, vacancy_frames

_VACANCY_FRAMES, _VACANCY_SECONDS = 8, 90


def prepare(
    settings: Settings,
    hooks: Hooks,
    inputs: Inputs,
    layout: Layout,
    stored: dict[str, Any] | None,
    warn: Callable[[str], None],
) -> Plan:
    """Make every choice that settled `settings` leave open, or take those `stored` by a run."""
    train, stream = inputs.train, inputs.train if isinstance(inputs.train, StreamSummary) else None
    counts = (
        train.label_counts if isinstance(train, StreamSummary) else train.label_counts(hooks.labels)
    )
    sizes = train.view.atom_counts if isinstance(train, StreamSummary) else train.atom_counts

    batch_atoms = settings.batch_atoms or defaults.choose_batch(int(sizes.sum()))
    settings = settings.model_copy(update={"batch_atoms": batch_atoms})
    sets = dict(inputs.others)
    fraction, split = None, stored.get("split_version", 1) if stored else SPLIT_VERSION
    if "valid" not in sets:
        frames = inputs.digests["train"]["frames"]
        fraction = defaults.validation_fraction(settings.validation_fraction, frames)
    if stream is not None and fraction is not None:
        stream, sets["valid"] = hold_out_of_stream(stream, fraction, settings.seed, split)
    train = train if isinstance(train, Dataset) else (stream or train).sample()
    are_clusters = defaults.Sample(train, settings.long_range).is_of_clusters
    factor = defaults.CLUSTER_ENERGY_FACTOR if are_clusters else 1
    settings = with_energy_weight(settings, sizes, factor)
    terms = active_terms(settings.loss, counts, hooks.labels)
    several = takes_states(settings, hooks, stream is not None)
    if stored is not None and not has_custom_part(stored["model"]):
        several = "states" in abilities_of(rebuild(stored["model"])).inputs
    if stored is None and not hooks.topology:
        audit(train, inputs.others.get("valid"), settings, warn, inputs.others.get("test"), several)
    if stream is not None and _needs_mesh(settings, hooks):
        raise PotfitError("A streamed set cannot be fitted with long_range. Set stream to false.")

    train = weigh_groups(train, settings)
    sets = {name: weigh_groups(data, settings) for name, data in sets.items()}
    labelled = {name: term for name, term in terms.items() if name not in hooks.penalties}
    useful = has_weighted_label(train, labelled, hooks.labels)
    if not useful.any():
        raise PotfitError(
            "No label has a weight, so there is nothing to fit. Check the labels that were found, "
            "the settings loss and group_weights, and the weights in the files."
        )
    train = train[useful]
    if "valid" not in sets:
        train, sets["valid"] = hold_out(train, fraction or 0.0, settings.seed, split)
    sets = {"train": train} | {
        name: sets[name] for name in ("valid", "test") if len(sets.get(name, ()))
    }
    _require_validation(settings, hooks, "valid" in sets)
    by_loss = "valid" in sets and settings.select_by in ("valid_loss", "loss", POOLED_LOSS)
    if by_loss and not has_weighted_label(sets["valid"], labelled, hooks.labels).any():
        raise PotfitError(
            "No label of the validation set counts in the loss, so it cannot select the weights. "
            "Give it labels of the kinds that are trained on, or set select_by."
        )
    passes_messages = settings.model in (None, "equivariant") and settings.layers != 1
    sample = defaults.Sample(train, settings.long_range)
    cutoff = settings.cutoff or defaults.choose_cutoff(sample, passes_messages)
    settings = settings.model_copy(update={"validation_fraction": fraction, "cutoff": cutoff})

    given, priors = sets, hooks.priors
    if priors is not None:
        sets = less_priors(given, priors)
        train = sets["train"]
    by_state = (
        {} if settings.ignore_faults and not several else state_energies(train, hooks, several)
    )
    sets = {name: less_state_energies(data, by_state) for name, data in sets.items()}
    train = sets["train"]
    references = _references(train, settings, hooks, stored)
    model, params, anchors = _given_model(hooks), None, None
    fields = sorted({*hooks.fields, *hooks.targets} - {label.name for label in hooks.labels})
    labels = [*hooks.labels, *(Label.of_field(train, name) for name in fields)]
    elements, energies = list(references.energies), list(references.energies.values())
    if settings.vacancy_frames is None:
        wanted = (
            stored is None
            and stream is None
            and "energy" in terms
            and set(by_state) <= {(0, 0)}
            and _learns_vacancies(settings, hooks)
        )
        settings = settings.model_copy(update={"vacancy_frames": _VACANCY_FRAMES * wanted})
    if settings.vacancy_frames and stream is not None:
        raise PotfitError("A streamed set gets no made-up vacancies. Leave vacancy_frames out.")
    made_up = (
        vacancy_frames(train, cutoff, settings.vacancy_frames) if settings.vacancy_frames else []
    )
    sets = sets | {"train": join([train, *made_up])}
    loaders = {
        name: Loader(
            data,
            elements,
            cutoff,
            energies,
            str(settings.dtype),
            labels,
            _inputs(model, settings, by_state),
        )
        for name, data in sets.items()
    }
    if _needs_mesh(settings, hooks):
        # One program scores all sets.
        cells, pbc, sizes = (
            np.concatenate([getattr(own, name) for own in sets.values()])
            for name in ("cells", "pbc", "atom_counts")
        )
        mesh = mesh_for(cells, pbc, sizes, cutoff)
        for loader in loaders.values():
            loader.edges = dataclasses.replace(loader.edges, mesh=mesh)
    if priors is not None:
        exclude_pairs(loaders.values(), priors, hooks.model or settings.model)
    if not len(loaders["train"].edges.vectors):
        raise PotfitError(
            f"No two atoms of a training frame are within the cutoff of {cutoff} Å. "
            "Check that lengths are in Å, or set a longer cutoff."
        )
    unit = stored["shift_unit"] if stored else defaults.shift_unit(loaders["train"])
    # A stream's loader holds only a sample.
    scale = 1.0 if stream is None else int(stream.trained.sum()) / len(useful)
    settings = settings.model_copy(update={"packs": settings.packs or len(layout.devices)})
    seconds = _planned_seconds(settings, loaders["train"].edges, scale)
    direct = settings.optimizer == LEAST_SQUARES
    known = (
        fine_tuning.known_distances(model, len(elements)) if hooks.start_from and model else None
    )
    extent = extent_of(loaders["train"], scale > 1, known, bool(hooks.topology))
    if stored is not None:
        model = model if has_custom_part(stored["model"]) else rebuild(stored["model"])
    elif hooks.start_from is not None:
        start = hooks.start_from
        model, params, references = fine_tuning.adapt(
            start, loaders["train"], extent, references, unit
        )
    elif model is None:
        built = build_named_model(settings, loaders, references, extent, sample, seconds, scale)
        settings, model, params, references, anchors = built
        model = with_electrons(model, settings, tuple(by_state))
        if priors is not None:
            model, params = without_core(model, params)
    elif REFERENCES not in settings.frozen and not direct:
        references = references_beside(model, settings.seed, loaders["train"], references)
    assert model is not None
    for loader in loaders.values():
        loader.count_from(list(references.energies.values()))

    if settings.most_repeats is None:
        # The average over mapped frames must stay unweighted, and a user's model may be anything.
        learns_rare = stored is None and not (direct or hooks.topology or hooks.model)
        settings = settings.model_copy(update={"most_repeats": MOST_REPEATS if learns_rare else 1})
    repeats = repeats_of(loaders["train"], extent.coordination, settings.most_repeats or 1)
    repeats[len(train) :] = VACANCY_REPEATS
    settings, packed = _pack(settings, loaders, seconds, repeats)
    unlabelled = 0 if stream else int((~useful).sum())
    plan = Plan(
        settings, hooks, layout, model, params, references, unit, terms, packed,
        given, stream, unlabelled, settings.time or seconds, split, anchors, by_state,
    )  # fmt: skip
    return (
        plan if direct else dataclasses.replace(plan, settings=_with_schedule(plan, sample, scale))
    )


def _needs_mesh(settings: Settings, hooks: Hooks) -> bool:
    return settings.long_range or "mesh" in abilities_of(_given_model(hooks)).inputs


def _inputs(
    model: Model | None, settings: Settings, by_state: dict[State, float]
) -> tuple[str, ...]:
    """Those of the model, or of the one that will be built."""
    if model is None:
        model = with_electrons(Sum((Equivariant((1,)),)), settings, tuple(by_state))
    return abilities_of(model).inputs


def _learns_vacancies(settings: Settings, hooks: Hooks) -> bool:
    """For a network from scratch, unless it has too little time to gain from the teacher."""
    named = not (hooks.model or hooks.start_from or hooks.topology)
    long = (settings.time or math.inf) >= _VACANCY_SECONDS
    return named and long and not parts_of_name(settings.model).fast


def _given_model(hooks: Hooks) -> Model | None:
    start = hooks.start_from
    return hooks.model if start is None else fine_tuning.member_model(start)


def _require_validation(settings: Settings, hooks: Hooks, present: bool) -> None:
    needs = {
        "patience": settings.patience,
        "plateau": settings.plateau,
        "metrics": hooks.metrics,
        "select_by": settings.select_by not in ("valid_loss", POOLED_LOSS),
    }
    for name, is_set in needs.items():
        if is_set and not present:
            raise PotfitError(
                f"{name} needs validation. Give a validation set, or a validation_fraction above 0."
            )


def _references(
    train: Dataset, settings: Settings, hooks: Hooks, stored: dict[str, Any] | None
) -> References:
    if stored is not None:
        rows = stored["references"]
        return References({z: energy for z, energy, _ in rows}, {z: why for z, _, why in rows})
    if hooks.start_from is not None:
        return fine_tuning.starting_references(hooks.start_from, train, settings)
    found = reference_energies(train, settings.reference_energies)
    elements = train.elements if hooks.model is None else map(int, hooks.model.elements)
    elements = tuple(elements)
    if absent := [chemical_symbols[number] for number in elements if number not in found.energies]:
        raise PotfitError(
            f"The model has parameters for {', '.join(absent)}, but no training frame has such an "
            "atom. Add frames, or take those elements out of the model."
        )
    return References(
        {z: found.energies[z] for z in elements}, {z: found.origins[z] for z in elements}
    )


def _planned_seconds(settings: Settings, edges: Edges, scale: float) -> float:
    assert settings.batch_atoms and settings.packs
    step_atoms = max(settings.batch_atoms, settings.packs * edges.atom_counts.mean())
    steps, work = edges.atom_counts.sum() / step_atoms, frame_work(edges).sum()
    return defaults.planned_seconds(settings, scale * work, scale * steps)


def _pack(
    settings: Settings, loaders: dict[str, Loader], seconds: float, repeats: np.ndarray
) -> tuple[Settings, dict[str, PackedSet]]:
    assert settings.batch_atoms and settings.packs
    packs, edges = settings.packs, loaders["train"].edges
    pack_atoms = -(-settings.batch_atoms // packs)
    max_shapes = settings.max_shapes or defaults.choose_max_shapes(seconds)
    groups = group_frames(edges, pack_atoms, max_shapes, packs=packs)
    groups = [repeated(group, repeats) for group in groups]
    sets = {"train": PackedSet(loaders["train"], groups, packs)}
    # Other sets run a program of their own, so one shape for each saves the most time.
    shapes: list[Shape] = []
    for name in ("valid", "test"):
        if name in loaders:
            groups = group_frames(loaders[name].edges, pack_atoms, 1, shapes)
            shapes += [group.shape for group in groups]
            sets[name] = PackedSet(loaders[name], groups, packs)
    return settings.model_copy(update={"max_shapes": max_shapes}), sets


def _with_schedule(plan: Plan, sample: defaults.Sample, scale: float) -> Settings:
    settings, sets = plan.settings, plan.sets
    epoch_steps = scale * len(plan.epoch_plan(0))
    drawn = np.concatenate([group.frames for group in sets["train"].groups])
    work = scale * frame_work(plan.train.edges)[drawn].sum()
    growth = defaults.batch_growth(settings, plan.train.edges)
    has_states = "states" in plan.train.inputs
    rate = defaults.choose_rate(settings, plan.hooks, sample, growth, has_states)
    chosen: dict[str, Any] = {"learning_rate": rate}
    chosen["optimizer_options"] = defaults.choose_optimizer_options(settings, growth)
    passes = plan.seconds * device_profile().training_rate / work
    chosen["weight_decay"] = defaults.choose_weight_decay(settings, plan.hooks, sample, passes)
    if not (settings.validation_interval or settings.validation_steps):
        valid_batches = len(sets["valid"].plan()) if "valid" in sets else 0
        chosen["validation_interval"] = defaults.choose_validation_interval(
            settings, round(epoch_steps), valid_batches
        )
    if not settings.steps and not settings.time:
        chosen["epochs"] = epochs = settings.epochs or defaults.choose_epochs(work)
        if plan.stream is None:
            chosen["steps"] = sum(len(plan.epoch_plan(epoch)) for epoch in range(epochs))
    settings = settings.model_copy(update=chosen)
    if settings.warmup_steps is None:
        chosen["warmup_steps"] = defaults.choose_warmup(settings, work, epoch_steps, growth)
    return settings.model_copy(update=chosen)
