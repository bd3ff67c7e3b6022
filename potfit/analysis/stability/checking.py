"""`check`: the scans and runs in their order, each with its share of the time."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from potfit.analysis import scans
from potfit.analysis.distances import Pair, stored_distances
from potfit.analysis.probe import OutOfTime, Probe
from potfit.analysis.stability import crystals, dynamics, holes
from potfit.analysis.stability.frames import (
    Frame,
    frame_at,
    is_bulk,
    kinds_of_frames,
    starting_frames,
)
from potfit.analysis.stability.kinks import find_kinks
from potfit.analysis.stability.results import Stability
from potfit.data import Dataset, read
from potfit.data.hints import counted
from potfit.exceptions import PotfitError
from potfit.graph.edges import dataset_species
from potfit.models.beads import refuse_beads
from potfit.potential import Potential, as_potential

# With less than this many seconds for each run, fewer frames are started from.
_SECONDS_PER_RUN = 3.0
_FRAMES_TRIED_FOR_A_CRYSTAL = 4


def check(
    potential: Potential | str | os.PathLike[str],
    data: Any,
    *,
    seconds: float | None = None,
    temperature: float = 300.0,
    hot_temperature: float | None = None,
    steps: int = 1000,
    timestep: float | None = None,
    frames: int = 3,
    seed: int = 0,
) -> Stability:
    """Scan a potential for holes and kinks, run short dynamics, and give a verdict.

    Args:
        potential: A potential, or the path of its file.
        data: Frames to start from: a data set, or anything that `potfit.read` takes. They need no
            labels, but with labels the calmest are taken.
        seconds: About how long it may take. The result lists what that left out.
        temperature: K, at the start of the NVE runs.
        hot_temperature: K, of the heated runs. By default twice `temperature`.
        steps: Of each run.
        timestep: fs. By default 0.5 with hydrogen, 1 with elements up to neon, and else 2.
        frames: How many frames to start both kinds of run from.
        seed: Of the velocities and the thermostat.
    """
    hot_temperature = 2 * temperature if hot_temperature is None else hot_temperature
    positive = {"temperature": temperature, "hot_temperature": hot_temperature}
    for name, value in (positive | {"timestep": 1 if timestep is None else timestep}).items():
        if not 0 < value < math.inf:
            raise PotfitError(f"{name} must be a positive number, not {value}.")
    least = {"steps": (steps, dynamics.FEWEST_STEPS), "frames": (frames, 1), "seed": (seed, 0)}
    for name, (value, lowest) in least.items():
        if not isinstance(value, int | np.integer) or value < lowest:
            raise PotfitError(f"{name} must be a whole number from {lowest}, not {value!r}.")
    if seconds is not None and not seconds >= 0:
        raise PotfitError(f"seconds must be zero or more, not {seconds}.")

    potential = as_potential(potential)
    refuse_beads(potential.model, "This check", "Run it with potfit.thermo.simulate.")
    probe = Probe(potential, math.inf if seconds is None else seconds)
    checker = _Checker(probe, read(data), frames)
    with checker.stage("Every scan and run", 1):
        checker.compile()
        checker.scan_dimers()
        checker.squeeze_pairs()
        checker.compress_cells()
        checker.measure_crystals()
        kinds = {"NVE": temperature, "heated": hot_temperature}
        checker.run_dynamics(kinds, steps, timestep, seed)
    # Made anew, the result sorts its findings.
    return Stability(**vars(checker.result))


class _Checker:
    """Fills in `result` stage by stage. Time that a stage leaves goes to the later ones."""

    def __init__(self, probe: Probe, data: Dataset, count: int) -> None:
        potential = probe.potential
        dataset_species(data, potential.elements)
        self._probe, self._data = probe, data
        self._kinds = kinds_of_frames(data) if len(data) else []
        if not self._kinds:
            raise PotfitError("There is no frame with two atoms or a cell to start from. Give one.")
        self._wanted = count
        affordable = min(probe.seconds_left() / (4 * _SECONDS_PER_RUN), count)
        self._starts = starting_frames(data, self._kinds, max(int(affordable), 1))
        self._more_starts = len(starting_frames(data, self._kinds, count)) - len(self._starts)
        self._hurried = math.isfinite(probe.deadline)

        others = [frame_at(data, kind[0]) for kind in self._kinds]
        # A pair that the starting frames have is pushed there, which needs no other shape.
        self._contacts = holes.closest_contacts(others, potential.cutoff)
        self._contacts |= holes.closest_contacts(self._starts, potential.cutoff)
        self._training = stored_distances(potential)
        trained = self._training.shortest if self._training else {}
        self._seen: dict[Pair, float] = {}
        for pair in scans.element_pairs(potential.elements):
            given = self._contacts[pair].distance if pair in self._contacts else math.inf
            if math.isfinite(shortest := min(given, trained.get(pair, math.inf))):
                self._seen[pair] = shortest
        known = {scans.pair_label(pair): own for pair, own in trained.items() if own < math.inf}
        self.result = Stability([], [], [], [], [], [], known, [])

    @contextlib.contextmanager
    def stage(self, name: str, share: float) -> Iterator[None]:
        """Give a block this share of the time that is left, and note it if that is too little."""
        try:
            with self._probe.share_of_time(share):
                yield
        except OutOfTime:
            self.result.left_out.append(f"{name}, for lack of time.")

    def compile(self) -> None:
        """One shape for all, if time is short. Otherwise each start gets a tight one of its own."""
        structures = [frame.atoms for frame in self._starts]
        if self._hurried:
            bulk = [scans.with_volume(a, scans.VOLUME_RATIOS[0]) for a in structures if is_bulk(a)]
            self._probe.make_room(structures + bulk[:1])
        else:
            for atoms in sorted(structures, key=len):
                self._probe.per_atom(atoms)

    def scan_dimers(self) -> None:
        pairs = scans.element_pairs(self._probe.potential.elements)
        pairs.sort(key=lambda pair: self._seen.get(pair, math.inf))
        with self._each("dimer", pairs, 0.25) as queue:
            for pair in queue:
                curve = scans.scan_dimer(self._probe, pair)
                found = holes.judge_dimer(curve, self._seen)
                self.result.findings.extend(found + find_kinks(self._probe, curve, self._seen))
                self.result.dimers.append(curve)
        self.result.dimers.sort(key=lambda curve: curve.elements)

    def squeeze_pairs(self) -> None:
        starts = [frame.place for frame in self._starts]
        pairs = sorted(
            self._contacts, key=lambda own: self._contacts[own].frame.place not in starts
        )
        with self._each("squeezed pair", pairs, 0.3) as queue:
            for pair in queue:
                curve = holes.squeeze(self._probe, pair, self._contacts[pair])
                self.result.findings.extend(holes.judge_squeeze(curve, self._seen))
                self.result.squeezes.append(curve)
        self.result.squeezes.sort(key=lambda curve: curve.elements)

    def compress_cells(self) -> None:
        with self._each(
            "compressed cell", [f for f in self._starts if is_bulk(f.atoms)], 0.3
        ) as queue:
            for frame in queue:
                curve = scans.scan_volume(self._probe, frame.atoms)
                self.result.findings.extend(holes.judge_compression(curve, frame.place))
                self.result.equations_of_state.append(curve)

    def measure_crystals(self) -> None:
        periodic = [kind for kind in self._kinds if self._data.pbc[kind[0]].all()]
        with self._each("possible crystal", periodic[: self._wanted], 0.5) as queue:
            for kind in queue:
                if (frame := self._find_crystal(kind)) is not None:
                    crystal, found = crystals.measure_crystal(self._probe, frame)
                    self.result.findings.extend(found)
                    self.result.crystals.extend([crystal] if crystal else [])

    def _find_crystal(self, kind: np.ndarray) -> Frame | None:
        for index in kind[:_FRAMES_TRIED_FOR_A_CRYSTAL].tolist():
            if self._probe.seconds_left() <= 0:
                raise OutOfTime
            atoms, place = frame_at(self._data, index)
            if is_bulk(atoms) and (ideal := crystals.ideal_crystal(atoms)) is not None:
                return Frame(ideal, place)
        return None

    def run_dynamics(
        self, kinds: dict[str, float], steps: int, timestep: float | None, seed: int
    ) -> None:
        result = self.result
        plan = [(frame, kind) for frame in self._starts for kind in kinds]
        for index, (frame, kind) in enumerate(plan):
            with self.stage(f"The {kind} run from {frame.place}", 1 / (len(plan) - index)):
                run, found = dynamics.simulate(
                    self._probe, frame, kind, kinds[kind], steps,
                    timestep or dynamics.choose_timestep(frame.atoms), self._seen,
                    np.random.default_rng([seed, index]),
                )  # fmt: skip
                result.runs.append(run)
                result.findings.extend(found)
        lengths = [round(run.times[-1] / run.timestep) for run in result.runs if not run.ending]
        if short := [length for length in lengths if length < steps]:
            result.left_out.append(
                f"Part of {counted(len(short), 'run')}, for lack of time: the shortest had "
                f"{min(short):,} of {steps:,} steps."
            )
        if self._more_starts:
            more = counted(self._more_starts, "more frame")
            result.left_out.append(f"Runs from {more}, for lack of time.")
        if self._training is None:
            result.left_out.append(
                "Distances never seen in training, which this potential does not know. "
                "potfit calibrate adds them."
            )
        else:
            result.findings.extend(dynamics.unseen_distances(result.runs, self._training))

    @contextlib.contextmanager
    def _each(self, noun: str, items: Sequence[Any], share: float) -> Iterator[Iterator[Any]]:
        """As `stage`, for a loop over items. It notes how many were not finished."""
        left = len(items)

        def queue() -> Iterator[Any]:
            nonlocal left
            for item in items:
                yield item
                left -= 1

        with contextlib.suppress(OutOfTime), self._probe.share_of_time(share):
            yield queue()
        if left:
            self.result.left_out.append(f"{left} of {counted(len(items), noun)}, for lack of time.")
