"""`check`: the scans and runs in their order, each with its share of the time."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import pydantic

from potfit.data import Dataset, read
from potfit.data.elements import chemical_symbols
from potfit.dynamics.probe import OutOfTime, Probe
from potfit.exceptions import PotfitError
from potfit.graph.edges import dataset_species
from potfit.models.beads.model import refuse_beads
from potfit.potential import PotentialLike, as_potential
from potfit.properties import scans
from potfit.properties.lattices import ideal_crystal, is_bulk
from potfit.stability import crystals, holes, short_runs
from potfit.stability.kinks import find_kinks
from potfit.stability.results import ShortRun, Stability
from potfit.stability.starts import (
    Start,
    frame_at,
    kinds_of_frames,
    starting_frames,
    system_of,
)
from potfit.support.validation import Count, Positive, Seconds, Whole, validated
from potfit.support.wording import counted, listed
from potfit.uncertainty.distances import Pair, element_pairs, stored_distances

# With less than this many seconds for each run, no system is started from twice.
_SECONDS_PER_RUN = 3.0
_FRAMES_TRIED_FOR_A_CRYSTAL = 4
_FEWEST_STARTS, _MOST_SYSTEMS = 3, 20


@validated
def check(
    potential: PotentialLike,
    data: Any,
    *,
    seconds: Seconds | None = None,
    temperature: Positive = 300.0,
    hot_temperature: Positive | None = None,
    steps: Annotated[int, pydantic.Field(ge=short_runs.FEWEST_STEPS)] = 1000,
    timestep: Positive | None = None,
    frames: Count | None = None,
    seed: Whole = 0,
) -> Stability:
    """Scan a potential for holes and kinks, run short dynamics, and give a verdict.

    >>> potfit.check("run", atoms, temperature=20, steps=50, frames=1).verdict
    'stable'

    Args:
        potential: A potential, or the path of its file.
        data: Frames to start from: a data set, or anything that `potfit.read` takes. They need no
            labels, but with labels the calmest are taken.
        seconds: About how long it may take. The result lists what that left out.
        temperature: K, at the start of the NVE runs.
        hot_temperature: K, of the heated runs. By default twice `temperature`.
        steps: Of each run.
        timestep: fs. By default 0.5 with hydrogen, 1 with elements up to neon, and else 2.
        frames: How many frames to start both kinds of run from. By default one for each element
            and each combination of elements in the data, and three at the least.
        seed: Of the velocities and the thermostat.
    """
    hot_temperature = 2 * temperature if hot_temperature is None else hot_temperature

    potential = as_potential(potential)
    refuse_beads(potential.model, "This check", "Run it with potfit.thermo.simulate.")
    probe = Probe(potential, math.inf if seconds is None else seconds)
    checker = _Checker(probe, read(data), frames)
    with checker.stage("Every scan and run"):
        checker.compile()
        checker.scan_dimers()
        checker.squeeze_pairs()
        checker.compress_cells()
        checker.measure_crystals()
        kinds = {"NVE": temperature, "heated": hot_temperature}
        checker.run_dynamics(kinds, steps, timestep, seed)
    checker.name_gaps()
    # Made anew, the result sorts its findings.
    return Stability(**vars(checker.result))


class _Checker:
    """Fills in `result` stage by stage. Time that a stage leaves goes to the later ones."""

    def __init__(self, probe: Probe, data: Dataset, count: int | None) -> None:
        potential = probe.potential
        dataset_species(data, potential.elements)
        self._probe, self._data = probe, data
        self._kinds, systems = kinds_of_frames(data) if len(data) else ([], 0)
        if not self._kinds:
            raise PotfitError("There is no frame with two atoms or a cell to start from. Give one.")
        self._systems = min(systems, len(self._kinds))
        needed = min(systems, max(_MOST_SYSTEMS, len(data.elements) + 1), count or systems)
        self._wanted = count = count or max(needed, _FEWEST_STARTS)
        affordable = min(probe.seconds_left() / (4 * _SECONDS_PER_RUN), count)
        self._starts = starting_frames(data, self._kinds, max(int(affordable), needed))
        self._more_starts = len(starting_frames(data, self._kinds, count)) - len(self._starts)
        self._hurried, self._for_dynamics = math.isfinite(probe.seconds_left()), 0.0

        others = [frame_at(data, kind[0]) for kind in self._kinds]
        # A pair that the starting frames have is pushed there, which needs no other shape.
        self._contacts = holes.closest_contacts(others, potential.cutoff)
        self._contacts |= holes.closest_contacts(self._starts, potential.cutoff)
        self._training = stored_distances(potential)
        trained = self._training.shortest if self._training else {}
        self._seen: dict[Pair, float] = {}
        for pair in element_pairs(potential.elements):
            given = self._contacts[pair].distance if pair in self._contacts else math.inf
            if math.isfinite(shortest := min(given, trained.get(pair, math.inf))):
                self._seen[pair] = shortest
        known = {scans.pair_label(pair): own for pair, own in trained.items() if own < math.inf}
        elements = {symbol for frame in self._starts for symbol in frame.atoms.symbols}
        self.result = Stability([], [], [], [], [], [], known, [], sorted(elements))

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Note it if the time runs out within a block."""
        try:
            yield
        except OutOfTime:
            self.result.left_out.append(f"{name}, for lack of time.")

    def compile(self) -> None:
        """One shape for all, if time is short. Otherwise each start gets a tight one of its own."""
        structures = [frame.atoms for frame in self._starts]
        if self._hurried:
            self._probe.make_room(structures)
            before = self._probe.seconds_left()
            self._probe.per_atom(structures[0])
            step = before - self._probe.seconds_left()
            self._for_dynamics = 2 * len(structures) * short_runs.ENOUGH_STEPS * step
        else:
            for atoms in sorted(structures, key=len):
                self._probe.per_atom(atoms)

    def _spare(self) -> float:
        """The share of the time left that a stage may take: at most half, and dynamics first."""
        return min(max(1 - self._for_dynamics / max(self._probe.seconds_left(), 1e-9), 0.0), 0.5)

    def scan_dimers(self) -> None:
        pairs = element_pairs(self._probe.potential.elements)
        pairs.sort(key=lambda pair: self._seen.get(pair, math.inf))
        with self._each("dimer", pairs, scans.pair_label, 0.2) as queue:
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
        with self._each("squeezed pair", pairs, scans.pair_label, 0.3) as queue:
            for pair in queue:
                curve = holes.squeeze(self._probe, pair, self._contacts[pair])
                self.result.findings.extend(holes.judge_squeeze(curve, self._seen))
                self.result.squeezes.append(curve)
        self.result.squeezes.sort(key=lambda curve: curve.elements)

    def compress_cells(self) -> None:
        bulk = [frame for frame in self._starts if is_bulk(frame.atoms)]
        with self._each(
            "compressed cell", bulk, lambda frame: frame.system, max(self._spare(), 0.15)
        ) as queue:
            for frame in queue:
                curve = scans.scan_volume(self._probe, frame.atoms)
                self.result.findings.extend(holes.judge_compression(curve, frame.place))
                self.result.equations_of_state.append(curve)

    def measure_crystals(self) -> None:
        periodic = [kind for kind in self._kinds if self._data.pbc[kind[0]].all()][: self._wanted]
        periodic.sort(key=lambda kind: len(self._data[kind[0]].elements))
        shapeless = set()
        with self._each("possible crystal", periodic, self._system_of, self._spare()) as queue:
            for kind in queue:
                if (frame := self._find_crystal(kind)) is None:
                    shapeless.add(self._system_of(kind))
                    continue
                crystal, found = crystals.measure_crystal(self._probe, frame)
                self.result.findings.extend(found)
                self.result.crystals.extend([crystal] if crystal else [])
        self._leave_out(
            "Crystals of {}, since no frame is close enough to a perfect crystal.",
            sorted(shapeless),
        )

    def _system_of(self, kind: np.ndarray) -> str:
        return system_of(self._data[kind[0]].numbers)

    def _find_crystal(self, kind: np.ndarray) -> Start | None:
        for index in kind[:_FRAMES_TRIED_FOR_A_CRYSTAL].tolist():
            if self._probe.seconds_left() <= 0:
                raise OutOfTime
            atoms, place = frame_at(self._data, index)
            if is_bulk(atoms) and (ideal := ideal_crystal(atoms)) is not None:
                return Start(ideal, place)
        return None

    def run_dynamics(
        self, kinds: dict[str, float], steps: int, timestep: float | None, seed: int
    ) -> None:
        result = self.result
        plan = list(enumerate((frame, kind) for frame in self._starts for kind in kinds))
        # Heat shows more, so heated runs come first. One NVE run follows once all elements are met.
        plan.sort(key=lambda entry: entry[1][1] == "NVE")
        firsts = [
            next(index for index, frame in enumerate(self._starts) if symbol in frame.atoms.symbols)
            for symbol in result.elements_missed
        ]
        plan.insert(max(firsts) + 1, plan.pop(len(self._starts)))
        runs: dict[int, ShortRun] = {}
        with self._each("run", plan, lambda own: f"{own[1][0].system} {own[1][1]}", 1) as queue:
            for index, (frame, kind) in queue:
                runs[index], found = short_runs.run_briefly(
                    self._probe, frame, kind, kinds[kind], steps,
                    timestep or short_runs.choose_timestep(frame.atoms), self._seen,
                    np.random.default_rng([seed, index]), 1 / (len(plan) - len(runs)),
                )  # fmt: skip
                result.findings.extend(found)
                result.elements_missed[:] = sorted(
                    {*result.elements_missed} - {*frame.atoms.symbols}
                )
        result.runs.extend(runs[index] for index in sorted(runs))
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
                "The comparison with the shortest distances in training, since this potential "
                "does not store them. potfit calibrate adds them."
            )
        else:
            result.findings.extend(short_runs.unseen_distances(result.runs, self._training))

    def name_gaps(self) -> None:
        """Say what the frames, or the number of them that was asked for, kept from being tried."""
        known = self._probe.potential.elements
        absent = [chemical_symbols[number] for number in known if number not in self._data.elements]
        self._leave_out("All but the dimers of {}, which no given frame has.", absent)
        apart = [p for p in element_pairs(self._data.elements) if p not in self._contacts]
        self._leave_out(
            "Squeezing {}, which are not neighbors in the frames that were looked at.",
            map(scans.pair_label, apart),
        )
        started = {frame.system for frame in self._starts}
        systems = map(self._system_of, self._kinds[: self._systems])
        self._leave_out(
            "Runs of {}. Ask for more frames, or give only those.",
            (system for system in systems if system not in started),
        )

    def _leave_out(self, sentence: str, names: Iterable[str]) -> None:
        if distinct := dict.fromkeys(names):
            self.result.left_out.append(sentence.format(listed(distinct, _MOST_SYSTEMS)))

    @contextlib.contextmanager
    def _each(
        self, noun: str, items: Sequence[Any], name: Callable[[Any], str], share: float
    ) -> Iterator[Iterator[Any]]:
        """Give a loop this share of the time that is left, and name the items that it misses."""
        left = len(items)

        def queue() -> Iterator[Any]:
            nonlocal left
            for item in items:
                yield item
                left -= 1

        with contextlib.suppress(OutOfTime), self._probe.share_of_time(share):
            yield queue()
        missed = map(name, items[len(items) - left :])
        self._leave_out(f"{left} of {counted(len(items), noun)}, for lack of time: {{}}.", missed)
