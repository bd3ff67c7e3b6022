"""Short runs of guarded MD, and the choice of the frames that are most worth a label."""

import contextlib
import dataclasses
import itertools
from time import monotonic
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.md.langevin import Langevin

from potfit.active.store import KIND, SYSTEM
from potfit.active.systems import (
    BULK,
    COMPRESSED,
    HOT_BONDS,
    MELT,
    SURFACE,
    WEIGHTS,
    System,
    apportioned,
)  # fmt: skip
from potfit.dynamics.molecules import BondWatch
from potfit.dynamics.relaxation import relax
from potfit.exceptions import PotfitError
from potfit.graph.edges import structure_edges
from potfit.inference.calculator import Calculator, UncertaintyError
from potfit.inference.estimator import uncertainty_limit
from potfit.potential import Potential
from potfit.stability.short_runs import choose_timestep
from potfit.uncertainty.selection import select

# A run has this many stretches of steps. The first few only warm it up.
_STRETCHES, _STEPS, _WARMING = 16, 20, 3
_FRICTION = 0.015  # Per step.
# A run stops at this multiple of the potential's limit of uncertainty, but not below these eV/Å.
_GUARD, _LEAST_GUARD = 3.0, 0.5
# More frames than this for each label add nothing to the choice.
_ENOUGH = 40
# A crystal melts when its atoms stray by about an eighth of their distance. A small perfect cell
# stays solid far beyond that, so the melt is made by overheating.
_LINDEMANN, _OVERHEATING = 0.12, 1.8
# Of the length, for each GPa of excess pressure after a stretch, and the most of that.
_YIELDING, _MOST_YIELD = 1e-3, 0.005


@dataclasses.dataclass
class Explorer:
    """Attributes:
    temperatures, pressures: The lowest and the highest, in K and GPa.
    labelled: Earlier frames, from which runs may go on.
    """

    potential: Potential
    systems: list[System]
    temperatures: tuple[float, float]
    pressures: tuple[float, float]
    labelled: list[Atoms]
    random: np.random.Generator

    def __post_init__(self) -> None:
        guard = max(_GUARD * (uncertainty_limit(self.potential) or 0), _LEAST_GUARD)
        self._calculator = Calculator(self.potential, max_uncertainty=guard)
        self.facts: dict[str, Any] = {"runs": 0, "stopped": 0, "picoseconds": 0.0}

    def choose(self, count: int, tolerance: float, seconds: float) -> list[Atoms]:
        """Up to `count` frames in which an atom is uncertain by more than `tolerance` in eV/Å.

        Every kind of structure gets one run, however few the seconds are.
        """
        deadline, kinds = monotonic() + seconds, self._kinds()
        weights = np.array([WEIGHTS[kind] for _, kind in kinds])
        pools: list[list[tuple[float, Atoms]]] = [[] for _ in kinds]
        runs = max(_ENOUGH * count // (_STRETCHES - _WARMING), len(kinds))
        for turn, index in enumerate(apportioned(weights, runs)):
            if turn >= len(kinds) and monotonic() > deadline:
                break
            pools[index] += self._run(*kinds[index])
        if not any(pools):
            raise PotfitError(
                "Every MD run that was to find new structures fell apart at once. Check the "
                "structure and the temperatures, or allow more time for the fits."
            )
        pools = [[own for own in pool if own[0] > tolerance] for pool in pools]
        # A kind that the potential knows well needs fewer labels, but no kind may take all.
        needs = weights * [np.median([own for own, _ in pool] or [0]) ** 0.5 for pool in pools]
        claims = (i for i in apportioned(needs, count * len(kinds)) if needs[i])
        quotas = np.zeros(len(kinds), int)
        for index in itertools.takewhile(lambda _: quotas.sum() < count, claims):
            quotas[index] += quotas[index] < len(pools[index])
        return [
            atoms
            for pool, quota in zip(pools, quotas.tolist(), strict=True)
            if quota
            for atoms in self._different([atoms for _, atoms in pool], quota)
        ]

    def _different(self, pool: list[Atoms], count: int) -> list[Atoms]:
        chosen = select(self.potential, pool, count)
        return [pool[index] for index in chosen.origins[:, 1]]

    def _kinds(self) -> list[tuple[System, str]]:
        kinds = [(system, kind) for system in self.systems for kind in system.kinds]
        for system in (own for own in self.systems if own.is_bulk and not own.is_molecular):
            atoms = system.atoms.copy()
            with contextlib.suppress(PotfitError):
                relax(atoms, self._calculator, 0.02, 30, with_cell=True)
                system.scale = (atoms.cell.volume / system.atoms.cell.volume) ** (1 / 3)
            kinds += [(system, MELT)] * self._melts(system)
        return kinds

    def _melts(self, system: System) -> bool:
        """Whether the highest temperature is near the melting point or above it."""
        start = system.made(BULK, self.random)
        frames, _ = self._dynamics(system, start.copy(), self.temperatures[1], self.pressures[0])
        places = np.array([own.get_scaled_positions(wrap=False) for _, own in frames[_WARMING:]])
        if len(places) < _WARMING:
            return False
        places -= places.mean(axis=1, keepdims=True)
        strayed = np.sqrt((places @ start.cell.array).var(axis=0).sum(axis=1).mean())
        edges, nearest = structure_edges(system.atoms, 5.0), np.full(len(start), 5.0)
        np.minimum.at(nearest, edges.centers, edges.lengths)
        return bool(strayed > _LINDEMANN * system.scale * nearest.mean())

    def _run(self, system: System, kind: str) -> list[tuple[float, Atoms]]:
        """The frames of one run, each with its largest uncertainty."""
        random, (low, high) = self.random, self.temperatures
        # Hot runs meet most of what is new. They go a little beyond the range, for a margin.
        kelvin = random.uniform(*((high, 1.15 * high) if random.random() < 0.6 else (low, high)))
        kelvin = {MELT: max(kelvin, 0.8 * high), HOT_BONDS: 1.5 * high}.get(kind, kelvin)
        pressure = random.uniform(*self.pressures)
        atoms, index = system.made(kind, random), self.systems.index(system)
        earlier = [a for a in self.labelled if (a.info[SYSTEM], a.info[KIND]) == (index, kind)]
        if earlier and kind != SURFACE and random.random() < 0.5:
            old = earlier[random.integers(len(earlier) // 2, len(earlier))].copy()
            atoms, old.info = old, atoms.info
        elif kind == MELT:
            frames, stopped = self._dynamics(system, atoms, _OVERHEATING * high, pressure)
            if stopped:
                return frames[-_WARMING:]
        has_barostat = system.is_bulk and kind not in (COMPRESSED, SURFACE)
        frames, stopped = self._dynamics(system, atoms, kelvin, pressure if has_barostat else None)
        return frames[-_WARMING:] if stopped and len(frames) < 2 * _WARMING else frames[_WARMING:]

    def _dynamics(
        self, system: System, atoms: Atoms, kelvin: float, pressure: float | None
    ) -> tuple[list[tuple[float, Atoms]], bool]:
        """Move the atoms. Returns the sound frames, and whether the guard stopped the run."""
        frames: list[tuple[float, Atoms]] = []
        atoms.calc, step = self._calculator, 2 * choose_timestep(atoms) * units.fs
        spreads = np.sqrt(units.kB * kelvin / atoms.get_masses())
        atoms.set_velocities(spreads[:, None] * self.random.normal(size=(len(atoms), 3)))
        bath: dict[str, Any] = {"temperature_K": kelvin, "friction": _FRICTION / step}
        dynamics = Langevin(atoms, step, **bath, fixcm=False, rng=self.random)
        bonds, stopped = BondWatch(atoms) if system.is_molecular else None, False
        self.facts["runs"] += 1
        while len(frames) < _STRETCHES and not stopped:
            try:
                for _ in range(_STEPS):
                    dynamics.step()
                    self.facts["picoseconds"] += step / units.fs / 1000
                uncertainty = self._calculator.get_property("force_uncertainty", atoms)
            except UncertaintyError as error:
                stopped, uncertainty = True, error.atoms.arrays["force_uncertainty"]
            except PotfitError:
                stopped, uncertainty = True, np.array(np.nan)
            broken = bonds is not None and bonds.strayed(atoms) is not None
            if np.isnan(uncertainty).any() or broken or not system.is_sound(atoms):
                stopped = True
                break
            frames.append((min(float(uncertainty.max()), 1e3), atoms.copy()))
            frames[-1][1].set_array("momenta", None)
            if pressure is not None and not stopped:
                excess = -atoms.get_stress(include_ideal_gas=True)[:3].mean() / units.GPa - pressure
                change = np.clip(_YIELDING * excess, -_MOST_YIELD, _MOST_YIELD)
                atoms.set_cell(atoms.cell * (1 + change), scale_atoms=True)
        self.facts["stopped"] += stopped
        return frames, stopped
