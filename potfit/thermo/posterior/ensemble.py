"""`sample_posterior`: an ensemble by stochastic-gradient Markov chain Monte Carlo."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from potfit.data import Dataset, read
from potfit.evaluation.results import evaluate
from potfit.exceptions import PotfitError
from potfit.models.ensemble import Ensemble
from potfit.potential import Potential, as_potential
from potfit.runtime import precision, prepare_runtime
from potfit.support.wording import as_listed
from potfit.thermo.checks import require_positive, require_whole
from potfit.thermo.journal import Journal
from potfit.thermo.posterior.chain import PosteriorChain
from potfit.thermo.posterior.likelihood import Likelihood
from potfit.thermo.progress import Table
from potfit.train.fingerprint import digest_potential
from potfit.uncertainty.calibration import calibrate, split_for_calibration

_TARGETS = {"energy": "energy_per_atom", "forces": "forces", "stress": "stress"}


def sample_posterior(
    potential: Potential | str | os.PathLike[str],
    train: Any,
    valid: Any = None,
    *,
    members: int = 16,
    steps: int = 10_000,
    sampler: str = "sgld",
    step_size: float = 0.1,
    noise: Mapping[str, float] | None = None,
    prior_width: float = 1.0,
    batch_atoms: int = 256,
    frozen: Sequence[str] | str = (),
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    checkpoint_interval: float = 30.0,
    verbose: bool = True,
) -> Potential:
    """An ensemble drawn from the posterior around a fitted potential, with its uncertainty.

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
    require_whole(2, members=members)
    require_whole(2 * members, steps=steps)
    require_whole(1, batch_atoms=batch_atoms)
    require_whole(0, seed=seed)
    require_positive(
        step_size=step_size, prior_width=prior_width, checkpoint_interval=checkpoint_interval
    )
    sampler = as_listed(sampler, ("sgld", "sghmc"))
    if sampler not in ("sgld", "sghmc"):
        raise PotfitError(f'sampler must be "sgld" or "sghmc", not {sampler!r}.')
    prepare_runtime()
    potential, data, table = as_potential(potential), read(train), Table(verbose)
    if isinstance(potential.model, Ensemble):
        raise PotfitError("The potential is an ensemble already. Give one of its members.")
    data, valid = split_for_calibration(potential, data, valid)
    chosen = _noise(potential, data, noise)
    settings: dict[str, Any] = {"potential": digest_potential(potential), "frozen": frozen}
    settings |= {"members": members, "steps": steps, "sampler": sampler, "step_size": step_size}
    settings |= {"noise": noise, "prior_width": prior_width, "batch_atoms": batch_atoms}
    settings |= {"train": data.fingerprint(), "seed": seed}
    journal = Journal(out, "sample_posterior", settings, checkpoint_interval, table)
    likelihood = Likelihood(potential, data, chosen, frozen, batch_atoms)
    table.describe(
        [
            ("Frames", f"{len(data):,}, with the noise " + _listing(chosen)),
            ("Sampling", f"{sampler}, {steps:,} steps of {len(likelihood.start):,} parameters"),
        ]
    )
    with journal.opened() as checkpoint:
        with precision(potential.dtype):
            vectors = PosteriorChain(likelihood, journal, table, potential.dtype).run(checkpoint)
        params = jax.tree.map(lambda *own: np.stack(own), *map(likelihood.params, vectors))
        metadata = {"method": "sample_posterior", "options": journal.settings}
        model, references = Ensemble(potential.model, members), potential.reference_energies
        ensemble = Potential(model, params, references, potential.dtype, metadata)
        if data.label_counts()["forces"]:
            ensemble = calibrate(ensemble, data, valid)
        journal.finish(ensemble)
    return ensemble


def _noise(potential: Potential, data: Dataset, given: Any) -> dict[str, float]:
    present = [name for name, count in data.label_counts().items() if count]
    if given is None:
        errors = evaluate(potential, data)
        given = {name: float(f"{errors[_TARGETS[name]].rmse:.2g}") for name in present}
    if not isinstance(given, Mapping) or not given or not given.keys() <= set(present):
        labels = ", ".join(present) or "none"
        raise PotfitError(f"noise must map labels to numbers. The frames have: {labels}.")
    require_positive(**{f"The noise of the {name}": value for name, value in given.items()})
    return dict(given)


def _listing(noise: Mapping[str, float]) -> str:
    units = {"energy": "eV/atom", "forces": "eV/Å", "stress": "eV/Å³"}
    return ", ".join(f"{value:g} {units[name]}" for name, value in noise.items())
