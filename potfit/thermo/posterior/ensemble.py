"""`sample_posterior`: an ensemble by stochastic-gradient Markov chain Monte Carlo."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import jax
import numpy as np
import pydantic

from potfit.data import Dataset, read
from potfit.data.labels import LABELS, loss_targets
from potfit.evaluation.results import evaluate
from potfit.exceptions import PotfitError
from potfit.models.ensemble import Ensemble
from potfit.potential import Potential, PotentialLike, as_potential
from potfit.runtime import precision, prepare_runtime
from potfit.support.destinations import PathLike
from potfit.support.validation import Count, Positive, Whole, validate, validated
from potfit.thermo.journal import StepJournal
from potfit.thermo.posterior.chain import PosteriorChain
from potfit.thermo.posterior.likelihood import Likelihood
from potfit.uncertainty.calibration import calibrate, split_for_calibration

_TARGETS = loss_targets(LABELS)


@validated
def sample_posterior(
    potential: PotentialLike,
    train: Any,
    valid: Any = None,
    *,
    members: Annotated[int, pydantic.Field(ge=2)] = 16,
    steps: Count = 10_000,
    sampler: Literal["sgld", "sghmc"] = "sgld",
    step_size: Positive = 0.1,
    noise: Mapping[str, float] | None = None,
    prior_width: Positive = 1.0,
    batch_atoms: Count = 256,
    frozen: Sequence[str] | str = (),
    seed: Whole = 0,
    out: PathLike | None = None,
    checkpoint_interval: Positive = 30.0,
    verbose: bool = True,
) -> Potential:
    """An ensemble drawn from the posterior around a fitted potential, with its uncertainty.

    >>> found = thermo.sample_posterior("run", "train.xyz", members=2, steps=100, verbose=False)
    >>> len(found.members)
    2

    Args:
        potential: A fitted potential, or the path of its file.
        train: The frames that it was fitted to, as anything that `potfit.read` takes.
        valid: Frames to calibrate the uncertainty on, as in `potfit.calibrate`.
        members: How many are kept, evenly spaced after a fifth of the steps.
        steps: Minibatches in all.
        sampler: "sgld" or "sghmc", which takes four gradients of each minibatch.
        step_size: Without a unit. Variances come out too large by up to about half of it.
        noise: The labels' standard deviations: "energy" in eV per atom, "forces" in eV/Å and
            "stress" in eV/Å³. Only those that are named count. By default, the potential's RMSE.
        prior_width: Of a Gaussian around each parameter's fitted value.
        batch_atoms: About how many a minibatch has.
        frozen: Parameters that stay as they are, as in `fit`.
        out: The folder for potential.h5, history.csv and the checkpoints. The same call resumes.
    """
    validate(Annotated[int, pydantic.Field(ge=2 * members)], steps, "steps")
    prepare_runtime()
    potential, data = as_potential(potential), read(train)
    if potential.abilities.members > 1:
        raise PotfitError("The potential is an ensemble already. Give one of its members.")
    data, valid = split_for_calibration(potential, data, valid)
    chosen = _noise(potential, data, noise)
    settings: dict[str, Any] = {"potential": potential.fingerprint(), "frozen": frozen}
    settings |= {"members": members, "steps": steps, "sampler": sampler, "step_size": step_size}
    settings |= {"noise": noise, "prior_width": prior_width, "batch_atoms": batch_atoms}
    settings |= {"train": data.fingerprint(), "seed": seed}
    journal = StepJournal(out, "sample_posterior", settings, checkpoint_interval, verbose)
    likelihood = Likelihood(potential, data, chosen, frozen, batch_atoms)
    noises = [f"{value:g} {_TARGETS[name].unit}" for name, value in chosen.items()]
    journal.progress.describe(
        [
            ("Frames", f"{len(data):,}, with the noise {', '.join(noises)}"),
            ("Sampling", f"{sampler}, {steps:,} steps of {len(likelihood.start):,} parameters"),
        ]
    )
    with journal.opened() as checkpoint:
        with precision(potential.dtype):
            vectors = PosteriorChain(likelihood, journal, potential.dtype).run(checkpoint)
        params = jax.tree.map(lambda *own: np.stack(own), *map(likelihood.params, vectors))
        metadata = {"method": "sample_posterior", "options": journal.settings}
        model, references = Ensemble(potential.model, members), potential.reference_energies
        ensemble = Potential(model, params, references, potential.dtype, metadata)
        if data.label_counts()["forces"]:
            journal.save(ensemble, finished=False)
            ensemble = calibrate(ensemble, data, valid)
        journal.finish(ensemble)
    return ensemble


def _noise(potential: Potential, data: Dataset, given: Any) -> dict[str, float]:
    present = [name for name, count in data.label_counts().items() if count]
    if given is None:
        errors = evaluate(potential, data)
        given = {name: float(f"{errors[_TARGETS[name].name].rmse:.2g}") for name in present}
    if not isinstance(given, Mapping) or not given or not given.keys() <= set(present):
        labels = ", ".join(present) or "none"
        raise PotfitError(f"noise must map labels to numbers. The frames have: {labels}.")
    return {
        name: validate(Positive, own, f"The noise of the {name}") for name, own in given.items()
    }
