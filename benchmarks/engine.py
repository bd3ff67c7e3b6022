"""The compiled engine on one core: its share of the processor's rate, and the cost of elements."""

import argparse
import dataclasses
import os
import tempfile
import time
import timeit

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import jax
import numpy as np
from ase import Atoms

import potfit
from potfit.graph.edges import structure_edges
from potfit.inference.native.building import engine_library
from potfit.inference.native.network import grid_arrays
from potfit.models import Equivariant
from potfit.models.basis import sphere


def seconds_for(potential: potfit.Potential, atoms: Atoms, engine: str = "native") -> float:
    """The median of the calls for forces that fit into two seconds."""
    start, atoms = atoms.positions, atoms.copy()
    atoms.calc = potfit.Calculator(potential, engine=engine)
    random, times = np.random.default_rng(0), [timeit.timeit(atoms.get_forces, number=1)]
    while sum(times[1:]) < 2:
        atoms.positions = random.normal(start, 0.002)
        times.append(timeit.timeit(atoms.get_forces, number=1))
    return float(np.median(times[1:]))


def useful_products(model: Equivariant, neighbors: float) -> float:
    """Multiply-adds for an atom's energy and forces, in the matrix products of the engine.

    Padding, all that is done element by element, and what is computed twice do not count.
    """
    channels, functions, total = model.channels, model.radial_functions, 0.0
    for layer in range(model.layers):
        degree = model.message_degree if layer else model.max_degree
        components = (degree + 1) ** 2
        if layer:
            paths = np.abs(sphere.couplings(*[degree] * 3)).any(axis=(2, 3)).sum()
            total += neighbors * channels * (3 * components**2 + 2 * functions * (degree + 1))
            total += 2 * (paths + 3 * components) * channels**2
        else:
            inputs = functions if len(model.elements) == 1 else channels
            total += 3 * neighbors * components * inputs + 8 * components * inputs * channels
        for number in range(model.products):
            own = min(degree, 3) if number else degree
            table = list(grid_arrays(own, degree))[3]
            total += 6 * np.count_nonzero(table) * channels + 2 * (own + 1) ** 2 * channels**2
        total += 4 * (degree + 2) * channels**2
        if layer < model.layers - 1:
            sent = model.message_degree + 1
            total += 2 * (2 * (sent + 1) + sent**2) * channels**2
    return total


def with_elements(model: Equivariant, count: int) -> potfit.Potential:
    """With random weights, which take the same time as fitted ones."""
    model = dataclasses.replace(
        model,
        elements=tuple(range(1, count + 1)),
        binding_energies=(),
        closest=(),
        least_coordination=(),
    )
    return potfit.Potential(model, model.init(jax.random.key(0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("structure", help="its first frame is taken")
    parser.add_argument("potentials", nargs="+", help="networks")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    atoms = potfit.read(arguments.structure)[0].to_atoms()[0]
    atoms = atoms * arguments.repeats if atoms.pbc.all() else atoms
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        started = time.perf_counter()
        engine_library("float32")
        print(f"Compiling the engine takes {time.perf_counter() - started:.1f} s.")
        matrix = np.ones((1500, 1500), np.float32)
        peak = 1500**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=8))
        print(f"NumPy multiplies matrices at {peak / 1e9:.1f} billion multiply-adds per second.")
        for path in arguments.potentials:
            potential = potfit.load(path)
            model, seconds = potential.abilities.network, seconds_for(potential, atoms)
            neighbors = structure_edges(atoms, model.cutoff).neighbor_counts.mean()
            share = useful_products(model, neighbors) * len(atoms) / seconds / peak
            times = []
            for count in (1, 4):
                mixed = atoms.copy()
                mixed.numbers = np.random.default_rng(0).integers(1, count + 1, len(atoms))
                times.append(seconds_for(with_elements(model, count), mixed))
            print(
                f"{path}: {1e3 * seconds:.3g} ms for {len(atoms)} atoms, {share:.0%} of that rate. "
                f"jax takes {1e3 * seconds_for(potential, atoms, 'jax'):.3g} ms. "
                f"Four elements take {times[1] / times[0]:.2f} times as long as one."
            )


if __name__ == "__main__":
    main()
