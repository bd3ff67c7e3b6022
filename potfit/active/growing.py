"""`grow`: fit, explore, choose and label, until the budget is spent or nothing is uncertain."""

import dataclasses
import math
import re
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from time import monotonic
from typing import Annotated, Any

import numpy as np
from ase import Atoms
from pydantic import AfterValidator, Field

from potfit.active import outputs
from potfit.active.exploring import Explorer
from potfit.active.labelling import Labeller
from potfit.active.rounds import Ending, GrowResult, table_of
from potfit.active.store import ID, ROUND, Store, opened, write_structures
from potfit.active.systems import System, first_structures
from potfit.data import Dataset, read
from potfit.data.dataset import join
from potfit.data.states import states
from potfit.dynamics.methods import FILES, name_of
from potfit.evaluation.results import evaluate
from potfit.exceptions import PotfitError
from potfit.inference.calculator import UncertaintyWarning
from potfit.potential import Potential, load
from potfit.report import write_fit_report
from potfit.support.destinations import PathLike, check_destination
from potfit.support.limits import MOST_LABELS, MOST_PROPERTY_ATOMS, MOST_STARTS, require_within
from potfit.support.machine import core_count
from potfit.support.messages import logger, warn
from potfit.support.validation import Count, Finite, Positive, Weight, Whole, validated
from potfit.support.wording import counted, in_thousandths
from potfit.train import FitResult, fit, fit_stepwise
from potfit.train.settings.config import gather_settings
from potfit.train.settings.groups import Duration, Settings
from potfit.train.settings.hooks import separate
from potfit.train.settings.schema import parts_of_name
from potfit.uncertainty.calibration import calibrate

_FEWEST_LABELS, _FIRST_SHARE = 10, 0.2
# Shares of the time: all fits before the last, all exploration, and the report.
_FITS, _EXPLORATION, _REPORT = 0.36, 0.14, 0.025
# The last fit gets what is left of the first share, and at least the second.
_ALL, _LEAST_FOR_LAST = 0.9, 0.2
# Compiling takes most of a shorter fit.
_LEAST_FIT_SECONDS = 25.0
# A machine that is slow or was asleep must not leave a potential that wastes a round of labels.
_FEWEST_STEPS = 200
# Every so-manieth frame is held out, always the same ones.
_HELD_OUT = 16
# New frames differ more from the old than in the usual fine-tuning.
_RATE, _WEIGHT_DECAY = 0.02, 0.01


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("give the lower value first")
    return pair


@validated
def grow(
    structures: Any,
    reference: Any,
    labels: Annotated[int, Field(ge=_FEWEST_LABELS, le=MOST_LABELS)],
    *,
    temperature: Annotated[tuple[Positive, Positive], AfterValidator(_rising)] = (300.0, 600.0),
    pressure: Annotated[tuple[Finite, Finite], AfterValidator(_rising)] = (0.0, 0.0),
    time: Duration = 600.0,
    data: Any = None,
    tolerance: Weight = 0.03,
    executor: Executor | None = None,
    workers: Count | None = None,
    timeout: Duration | None = None,
    seed: Whole = 0,
    out: PathLike = "grown",
    config: PathLike | None = None,
    verbose: bool = True,
    **settings: Any,
) -> GrowResult:
    """Make a training set and a potential from structures and a reference method.

    The same call again goes on where an earlier one ended, and computes no label twice.

    >>> from ase.build import bulk
    >>> result = potfit.grow(bulk("Cu"), "files", 100, temperature=(300, 900), verbose=False)
    >>> result.ending
    'waiting'

    Args:
        structures: Crystals or molecules, as `ase.Atoms` or anything that `potfit.read` takes.
        reference: "emt", "xtb", "package.module:function", a potential, an ASE calculator, a
            function that returns one, or "files" to compute the labels yourself.
        labels: The most calculations with the reference, failed ones included.
        temperature, pressure: The lowest and the highest that the potential is for, in K and GPa.
        time: For all fits and exploration, in seconds or as "10m". Labelling comes on top.
        data: Frames that the same reference has labelled already.
        tolerance: eV/Å. A frame in which no atom is more uncertain needs no label.
        executor: Where the labels are computed, such as Dask's `client.get_executor()`.
        workers: Without an executor, the calculations that run at once here. The default is 2.
        timeout: For one calculation. The default is 20 times the slowest so far.
        seed: Of the structures, the runs and the fits.
        out: The folder for potential.h5, labelled.xyz, report.html and every label.
        config: A YAML file of settings for the fits.
        verbose: Whether to print each step.
        **settings: Those of `fit`, such as `model="local"`.
    """
    checked = gather_settings(config, separate(settings)[1])
    given, reading = _starts(structures), checked.read
    systems = [System(atoms, index) for index, atoms in enumerate(given.to_atoms())]
    known = None if data is None else data if isinstance(data, Dataset) else read(data, **reading)
    by_hand = isinstance(reference, str) and name_of(reference) == FILES
    labeller = Labeller(reference, executor, workers or min(core_count(), 2), timeout)
    parameters = sorted(dict(getattr(reference, "parameters", {})).items())
    identity = {
        "structure": f"{given.with_labels({}).fingerprint()} {states(given).tolist()}",
        "reference": name_of(reference) + re.sub(r" at 0x\w+", "", str(parameters or "")),
    }
    with opened(out, identity) as store, warnings.catch_warnings():
        # To meet what the potential does not know is the purpose here.
        warnings.simplefilter("ignore", UncertaintyWarning)
        for name in ("labelled.xyz", "potential.h5"):
            check_destination(store.name / name, given, known or given, overwrite=True)
        fitting = checked.model_dump(exclude_unset=True) | settings
        fitting |= {"read": None, "seed": seed, "verbose": False}
        run = _Growth(
            store, systems, known, labels, time, (temperature, pressure), tolerance, fitting,
            checked, logger().info if verbose else lambda _: None,
        )  # fmt: skip
        return run.complete((lambda own: outputs.exchange(own, reading)) if by_hand else labeller)


def _starts(structures: Any) -> Dataset:
    several = structures if isinstance(structures, list | tuple) else [structures]
    given = read([own.copy() if isinstance(own, Atoms) else own for own in several])
    remedy = (
        "Start from a few typical structures. Frames that have labels already belong in --data."
    )
    require_within(len(given), MOST_STARTS, "The number of structures to start from", remedy)
    for index, count in enumerate(given.atom_counts.tolist()):
        what = f"{given.place(index)}: the number of atoms"
        require_within(count, MOST_PROPERTY_ATOMS, what, "Give a smaller cell or molecule.")
        if count == 1 and not given.pbc[index].any():
            raise PotfitError(
                f"{given.place(index)}: the structure is a lone atom. Give it a periodic cell."
            )
    return given


@dataclasses.dataclass
class _Growth:
    store: Store
    systems: list[System]
    known: Dataset | None
    budget: int
    seconds: float
    conditions: tuple[tuple[float, float], tuple[float, float]]
    tolerance: float
    fitting: dict[str, Any]
    settings: Settings
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._path = self.store.folder / "potential.h5"
        self._choices_made = self.settings.model_dump_json(exclude_unset=True, exclude={"read"})
        # With other settings, the fits begin anew.
        goes_on = self._path.exists() and self.store.state.get("settings") == self._choices_made
        self._potential = load(self._path) if goes_on else None
        # Each round costs a compilation, so their number grows only slowly with the budget.
        self._rounds = int(np.clip(round(math.log2(self.budget / 16)), 2, 10))
        self._first = max(round(_FIRST_SHARE * self.budget / (2 if self.known else 1)), 6)

    def complete(self, label: Callable[[Store], None]) -> GrowResult:
        store = self.store
        if not store.rounds:
            self._ask(list(first_structures(self.systems, self._first, self._random())))
        while True:
            if (waiting := len(store.waiting())) and isinstance(label, Labeller):
                self.say(f"Round {len(store.rounds)}: labelling {counted(waiting, 'structure')}")
            label(store)
            if store.labels:
                write_structures(store.folder / "labelled.xyz", store.labelled())
            if sum(own.info[ROUND] == len(store.rounds) for own in store.waiting()) == len(
                store.rounds[-1]
            ):
                return self._end("waiting")
            self._score()
            question = [store.asked, *np.ravel(self.conditions).tolist(), self.tolerance]
            if store.asked >= self.budget or store.state.get("certain") == question:
                self._fit(is_last=True)
                return self._end("budget" if store.asked >= self.budget else "certain")
            self._fit(is_last=False)
            if not self._explore():
                store.state["certain"] = question

    def _random(self) -> np.random.Generator:
        return np.random.default_rng([self.fitting["seed"], len(self.store.rounds)])

    def _ask(self, structures: list[Atoms]) -> None:
        """In a random order, so that the frames which are held out are of all kinds."""
        self.store.add_round([structures[i] for i in self._random().permutation(len(structures))])

    def _spend(self, started: float) -> None:
        state = self.store.state
        state["seconds"] = state.get("seconds", 0) + monotonic() - started
        self.store.save()

    def _score(self) -> None:
        """The errors on the newest frames, while the potential has not yet seen them."""
        store, facts = self.store, self.store.facts(len(self.store.rounds))
        numbers = [own.info[ID] for own in store.rounds[-1] if own.info[ID] in store.labels]
        if (
            self._potential is None
            or len(store.rounds) == 1
            or "forces_rmse" in facts
            or not numbers
        ):
            return
        frames = read([store.labels[number] for number in numbers])
        errors = evaluate(self._as_fitted(), frames)
        facts["energy_rmse"] = errors["energy_per_atom"].rmse
        facts["forces_rmse"] = errors["forces"].rmse
        expected = np.asarray(errors.predictions.force_uncertainty)
        facts["expected"] = float(np.sqrt(np.mean(expected**2)))
        store.save()
        self.say(f"  The force RMSE on them was {in_thousandths(facts['forces_rmse'])} meV/Å.")

    def _as_fitted(self) -> Potential:
        assert self._potential is not None
        return self._potential.without_dispersion()

    def _sets(self) -> dict[str, Dataset]:
        if len(self.store.labels) < 2:
            raise PotfitError(
                f"A fit needs more labels than the {len(self.store.labels)} in {self.store.name}. "
                "Add outputs, or remove the .failed files in its folder labels to try those again."
            )
        own = read(self.store.name / "labelled.xyz")
        held = np.array(sorted(self.store.labels)) % _HELD_OUT == 2
        held[0] |= not held.any()
        if self.known is not None:
            own = join([own, self.known])
            held = np.append(held, np.arange(len(self.known)) % _HELD_OUT == _HELD_OUT - 1)
        return {"train": own[~held], "valid": own[held]}

    def _fit(self, is_last: bool) -> None:
        started, store, sets = monotonic(), self.store, self._sets()
        digest, fitted = sets["train"].fingerprint(), store.state.get("fitted", [None, False])
        if self._potential is not None and fitted[0] == digest and fitted[1] >= is_last:
            return
        left = _ALL * self.seconds - store.state.get("seconds", 0)
        seconds = max(left, _LEAST_FOR_LAST * self.seconds)
        seconds = max(
            seconds if is_last else _FITS * self.seconds / self._rounds, _LEAST_FIT_SECONDS
        )
        frames = counted(len(sets["train"]), "frame")
        self.say(f"{'The last fit is' if is_last else '  Fitting'} to {frames}")
        result = self._trained(sets, self._choices(seconds))
        self._potential = calibrate(result.potential, sets["train"], sets["valid"])
        self._potential.save(self._path)
        self._report(result, sets, _REPORT * self.seconds if is_last else 2.0)
        store.state |= {"fitted": [digest, is_last], "settings": self._choices_made}
        self._spend(started)
        if is_last:
            # A later call with more labels has its whole time again.
            store.state["seconds"] = 0
            store.save()

    def _trained(self, sets: dict[str, Dataset], chosen: dict[str, Any]) -> FitResult:
        """A network whose time ran out too soon is fitted again, by its number of steps."""
        settings, steps = self.fitting | chosen, 0
        if "time" not in chosen or parts_of_name(self.settings.model).fast:
            return fit(sets["train"], sets["valid"], **settings)
        with fit_stepwise(sets["train"], sets["valid"], **settings) as run:
            try:
                for status in run:
                    steps = status.step
            except PotfitError:
                # A handful of steps may not even improve on the start.
                if not 0 < steps < _FEWEST_STEPS:
                    raise
        if steps >= _FEWEST_STEPS:
            return run.result
        settings |= {"time": None, "steps": _FEWEST_STEPS}
        return fit(sets["train"], sets["valid"], **settings)

    def _choices(self, seconds: float) -> dict[str, Any]:
        """The settings of a fit that the user has left open."""
        settings, start = self.settings, self._potential
        chosen: dict[str, Any] = {} if settings.steps or settings.epochs else {"time": seconds}
        if parts_of_name(settings.model).fast:
            return chosen
        chosen["max_shapes"] = 1
        if start is not None and start.abilities.network is not None:
            decay = _WEIGHT_DECAY * any(own.is_bulk for own in self.systems)
            chosen |= {"start_from": start, "learning_rate": _RATE, "weight_decay": decay}
        elif not (settings.start_from or settings.layers):
            # A short fit would choose one layer, and make up vacancies that are labelled here.
            chosen |= {"model": "equivariant", "vacancy_frames": 0}
        return {
            n: own
            for n, own in chosen.items()
            if n not in settings.model_fields_set - {"start_from"}
        }

    def _report(self, result: FitResult, sets: dict[str, Dataset], seconds: float) -> None:
        try:
            write_fit_report(
                self.store.name / "report.html", self._as_fitted(), sets, result.history,
                result.settings, seconds, errors=result.errors, rounds=table_of(self.store),
            )  # fmt: skip
        except PotfitError as error:
            warn(f"The report could not be written. {error}")

    def _explore(self) -> bool:
        """Ask for the next round, and say whether there was anything to ask for."""
        started, store = monotonic(), self.store
        size = math.ceil((self.budget - self._first) / self._rounds)
        left = self.budget - store.asked
        explorer = Explorer(
            self._as_fitted(), self.systems, *self.conditions, store.labelled(), self._random()
        )
        seconds = _EXPLORATION * self.seconds / self._rounds
        chosen = explorer.choose(left if left < 1.4 * size else size, self.tolerance, seconds)
        facts = explorer.facts
        self.say(
            f"  Explored {facts['picoseconds']:.1f} ps in {counted(facts['runs'], 'run')}, of "
            f"which the guard stopped {facts['stopped']}."
        )
        if chosen:
            self._ask(chosen)
            store.facts(len(store.rounds)).update(facts)
        self._spend(started)
        return bool(chosen)

    def _end(self, ending: Ending) -> GrowResult:
        store, rounds = self.store, table_of(self.store)
        folder = store.name / outputs.TO_LABEL / f"round-{len(store.rounds)}"
        files = f"{store.name} has potential.h5, labelled.xyz and report.html."
        endings = {
            "budget": f"\n{rounds}\n\nAll labels that --labels allows have been computed. {files}",
            "certain": f"\n{rounds}\n\nThe MD runs no longer meet any uncertain structure. {files}",
            "waiting": f"{folder} has {counted(len(store.rounds[-1]), 'structure')} to label. "
            f"Compute their energies, forces and stresses without relaxing them, put the outputs "
            f"into {store.name / outputs.OUTPUTS}, and give the same command again.",
        }
        self.say(endings[ending])
        if ending != "waiting" and (missing := len(store.waiting())):
            warn(f"{counted(missing, 'structure')} got no output. Any that you add later is used.")
        labelled = read(store.name / "labelled.xyz") if store.labels else None
        return GrowResult(self._potential, labelled, rounds, ending)
