"""What seven metals cost the network against one, on frames that EMT labels."""

import argparse

import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT

import potfit

# Å, EMT's lattice constants.
LATTICES = {"Al": 3.99, "Cu": 3.59, "Ag": 4.06, "Au": 4.06, "Ni": 3.49, "Pd": 3.88, "Pt": 3.92}


def frames(elements: list[str], count: int, seed: int) -> potfit.Dataset:
    """Random alloys of 32 atoms, strained and rattled."""
    random, images = np.random.default_rng(seed), []
    for _ in range(count):
        symbols = random.choice(elements, 32)
        lattice = np.mean([LATTICES[own] for own in symbols]) * random.uniform(0.98, 1.03)
        images.append(atoms := bulk("Cu", a=lattice, cubic=True) * 2)
        atoms.symbols, atoms.calc = symbols, EMT()
        atoms.rattle(random.uniform(0.03, 0.15), rng=random)
        atoms.get_forces()
    return potfit.read(images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1200)
    steps = parser.parse_args().steps
    for elements, count in ((["Pd"], 300), (["Pd"], 43), ([*LATTICES], 300), ([*LATTICES], 2100)):
        result = potfit.fit(
            frames(elements, count, 0), steps=steps, vacancy_frames=0, verbose=False
        )
        forces = potfit.evaluate(result.potential, frames(elements, 100, 1)).to_dict()["forces"]
        errors = ", ".join(f"{name} {1000 * forces[name]:.1f}" for name in ("mae", "rmse", "max"))
        print(f"{len(elements)} elements, {count} frames: {errors} meV/Å", flush=True)


if __name__ == "__main__":
    main()
