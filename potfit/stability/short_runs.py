"""Short runs of molecular dynamics, watched for drift, broken molecules and collapse."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from ase import Atoms, units
from ase.data import covalent_radii
from ase.md.bussi import Bussi
from ase.md.velocitydistribution import Stationary
from ase.md.verlet import VelocityVerlet

from potfit.dynamics.molecules import BondWatch
from potfit.dynamics.probe import OutOfTime, Probe
from potfit.exceptions import PotfitError
from potfit.graph.edges import structure_edges
from potfit.properties.scans import pair_label
from potfit.stability.results import Finding, Level, ShortRun
from potfit.stability.starts import Start
from potfit.uncertainty.distances import Pair, TrainingDistances, shortest_distances

# A shorter run that ends well shows nothing.
FEWEST_STEPS = 20
# The thermostat needs about this many, so a run goes on for them even beyond its share of the time.
ENOUGH_STEPS = 100
_STEPS_PER_SAMPLE = 5
# K. So far beyond the temperature that was asked for, the energy has come from a hole.
_RUNAWAY = 5000.0
# eV/atom/ps, and the change in eV/atom that it takes to tell a drift from the integrator's noise.
_DRIFT, _LEAST_CHANGE = 1e-3, 1e-3


def choose_timestep(atoms: Atoms) -> float:
    """fs: 0.5 with hydrogen, 1 up to neon, and else 2."""
    lightest = atoms.numbers.min()
    return 0.5 if lightest == 1 else 1.0 if lightest <= 10 else 2.0


def run_briefly(
    probe: Probe,
    frame: Start,
    kind: str,
    temperature: float,
    steps: int,
    timestep: float,
    seen: Mapping[Pair, float],
    random: np.random.Generator,
    share: float,
) -> tuple[ShortRun, list[Finding]]:
    """One run, which ends early if it fails or has had its `share` of the probe's time.

    NVE starts with the velocities of `temperature`. A heated run starts at half of it, and its
    thermostat takes it there within some tens of steps.

    Raises:
        OutOfTime: if the time was up before there was anything to tell.
    """
    atoms = frame.atoms.copy()
    atoms.calc = probe
    heated = kind == "heated"
    spreads = np.sqrt(units.kB * temperature / (2 if heated else 1) / atoms.get_masses())
    atoms.set_velocities(spreads[:, None] * random.normal(size=(len(atoms), 3)))
    Stationary(atoms)
    step = timestep * units.fs
    dynamics = (
        Bussi(atoms, step, temperature, taut=40 * step, rng=random)
        if heated
        else VelocityVerlet(atoms, step)
    )
    bonds, for_others = BondWatch(atoms), (1 - share) * probe.seconds_left()
    samples: list[tuple[float, float, float]] = []
    shortest: dict[Pair, float] = {}
    ending, cause, done = None, "", 0
    try:
        while ending is None:
            energy = atoms.get_total_energy() - getattr(dynamics, "transferred_energy", 0.0)
            samples.append((done * timestep, energy / len(atoms), atoms.get_temperature()))
            ending, cause = _inspect(atoms, probe, temperature, seen, bonds, shortest)
            if done >= steps or (done >= ENOUGH_STEPS and probe.seconds_left() < for_others):
                break
            for _ in range(0 if ending else min(_STEPS_PER_SAMPLE, steps - done)):
                done += 1
                dynamics.step()
    except OutOfTime:
        if done <= FEWEST_STEPS:
            raise
    except PotfitError:
        ending, cause = "collapse", "the forces were no longer finite"
        samples.append((done * timestep, math.nan, math.nan))

    times, energies, temperatures = np.array(samples).T
    energies = energies - energies[0]
    sound = ending is None and len(times) > 1
    run = ShortRun(
        kind,
        atoms.get_chemical_formula(),
        frame.place,
        temperature,
        timestep,
        times,
        energies,
        temperatures,
        float(np.polyfit(times / 1000, energies, 1)[0]) if sound else math.nan,
        {pair_label(pair): length for pair, length in sorted(shortest.items())},
        ending,
    )
    return run, _judge(run, cause)


def _inspect(
    atoms: Atoms,
    probe: Probe,
    temperature: float,
    seen: Mapping[Pair, float],
    bonds: BondWatch,
    shortest: dict[Pair, float],
) -> tuple[str | None, str]:
    """How the run has failed, if it has, and the evidence. It updates `shortest`."""
    cutoff = probe.potential.cutoff
    edges = structure_edges(atoms, cutoff, np.float32)
    for pair, length in shortest_distances(edges, atoms.numbers).items():
        shortest[pair] = min(length, shortest.get(pair, math.inf))
    for pair, length in shortest.items():
        radii = covalent_radii[list(pair)].sum()
        if length < (min(0.7 * seen[pair], 0.8 * radii) if pair in seen else 0.55 * radii):
            return "collapse", f"{pair_label(pair)} came within {length:.2f} Å"
    if atoms.get_temperature() > 3 * temperature + _RUNAWAY:
        return "collapse", f"the temperature ran away to {atoms.get_temperature():,.0f} K"
    if (atom := bonds.strayed(atoms)) is not None:
        return "broken", f"atom {atom} ({atoms[atom].symbol}) left its molecule"
    return None, ""


def _judge(run: ShortRun, cause: str) -> list[Finding]:
    how = "In NVE at" if run.kind == "NVE" else "Heated to"
    name = f"{how} {run.temperature:g} K from {run.place}, {run.label}"
    if run.ending is not None:
        # Heat may break a real molecule too.
        level: Level = "doubt" if (run.kind, run.ending) == ("heated", "broken") else "fault"
        verb = "broke" if run.ending == "broken" else "collapsed"
        message = (
            f"{name} {verb} after {run.times[-1]:,.0f} fs: {cause}. Unless that is real, add "
            "frames from such a run to the training set."
        )
        return [Finding(level, run.ending, message)]
    change = abs(run.drift) * run.times[-1] / 1000
    trend = np.polyval(np.polyfit(run.times, run.energies, 1), run.times)
    noise = float(np.std(run.energies - trend))
    if abs(run.drift) > _DRIFT and change > max(_LEAST_CHANGE, 3 * noise):
        message = (
            f"{name} drifted by {1000 * run.drift:+,.3g} meV/atom/ps with steps of "
            f"{run.timestep:g} fs. The potential is rough, or the step is too long."
        )
        return [Finding("fault" if change > 20 * _LEAST_CHANGE else "doubt", "drift", message)]
    return []


def unseen_distances(runs: Sequence[ShortRun], training: TrainingDistances) -> list[Finding]:
    """Pairs that came closer than in training. Long runs always do, by a little."""
    slight, findings = [], []
    for pair, limit in training.shortest.items():
        label = pair_label(pair)
        met = [(run.shortest_distances.get(label, math.inf), run) for run in runs if not run.ending]
        closest = min((length for length, _ in met), default=math.inf)
        cool = min((length for length, run in met if run.kind == "NVE"), default=math.inf)
        # Pairs that only just reach each other have next to no force.
        near = cool < 2 * covalent_radii[list(pair)].sum() + 1
        trained = f"{limit:.2f} Å" if math.isfinite(limit) else "none within the cutoff"
        if near and cool < 0.8 * limit:
            message = (
                f"{label} came within {cool:.2f} Å without any heating, and the closest in "
                f"training is {trained}. The potential is guessing there; add such frames."
            )
            findings.append(Finding("doubt" if training.complete else "note", "unseen", message))
        elif closest < limit - 0.01:
            slight.append(f"{label} {closest:.2f} Å ({trained})")
    if slight:
        frames = "training" if training.complete else "a sample of the training frames"
        message = f"Pairs came closer than in {frames}: {', '.join(slight)}."
        findings.append(Finding("note", "unseen", message))
    return findings
