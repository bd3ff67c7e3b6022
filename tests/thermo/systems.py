"""Small systems whose thermodynamics are known."""

import numpy as np
from ase import units
from ase.build import bulk

import potfit
from potfit import thermo
from potfit.models import LennardJones

TEMPERATURE = 300.0
THERMAL = units.kB * TEMPERATURE

DIMER = thermo.Topology("A A", 12.0, [(0, 1)])
DIMER_START = DIMER.atoms([[0, 0, 0], [2.0, 0, 0]])
LENGTHS = np.linspace(0.5, 4, 7001)

CHAIN = thermo.Topology("Head B B C", {"Head": 30, "B": 14, "C": 12}, [(0, 1), (1, 2), (2, 3)])
CHAIN_TERMS = {
    "bonds": {"Head-B": (1.7, 4.0), "B-B": (1.5, 6.0), "B-C": (1.4, 5.0)},
    "angles": {"Head-B-B": (105, 2.0), "B-B-C": (120, 3.0)},
    "dihedrals": {"Head-B-B-C": (0.02, -0.015, 0.0, 0.01)},
}


def spring(length=2.0, stiffness=1.0):
    bonds = {("A", "A"): (length, stiffness)}
    return thermo.make_priors(DIMER, DIMER_START, TEMPERATURE, bonds=bonds, repulsion=False)


def spring_shares(length=2.0, stiffness=1.0, thermal=THERMAL):
    """The exact distribution over LENGTHS."""
    density = LENGTHS**2 * np.exp(-stiffness / 2 * (LENGTHS - length) ** 2 / thermal)
    return density / density.sum()


def exact_dimers(count, length, stiffness):
    """Frames at the quantiles of that distribution, with their forces."""
    totals = spring_shares(length, stiffness).cumsum()
    lengths = np.interp((np.arange(count) + 0.5) / count, totals, LENGTHS)
    positions, forces = np.zeros((2, count, 2, 3))
    positions[:, 1, 0] = lengths
    forces[:, :, 0] = stiffness * (lengths - length)[:, None] * [1, -1]
    return DIMER.frames(positions, forces)


def dimer_state(temperature=TEMPERATURE, **settings):
    usual = {"friction": 20, "frames": 3200, "interval": 40, "equilibration": 400}
    return thermo.State(DIMER_START, temperature, **usual | settings)


def bond_length(frame):
    return (frame.vector(0, 1) ** 2).sum() ** 0.5


def chains(seed=0, repeats=(3, 2, 2)):
    """Bent chains on a grid in a skewed cell, wrapped so that some bonds cross its faces."""
    random = np.random.default_rng(seed)
    cell = np.array([[5.0, 0, 0], [0.5, 5.0, 0], [-0.3, 0.4, 5.0]])
    shape = np.array([[-0.6, 1.5, 0.3], [0, 0, 0], [1.5, 0, 0], [2.1, -0.4, 1.1]])
    places = np.array(list(np.ndindex(repeats))) @ cell
    positions = (places[:, None] + shape).reshape(-1, 3)
    positions += 0.12 * random.normal(size=positions.shape)
    atoms = CHAIN.atoms(positions, cell * np.array(repeats)[:, None])
    atoms.wrap()
    return atoms


def chain_priors(repulsion=3.4, topology=CHAIN):
    return thermo.make_priors(topology, chains(), TEMPERATURE, repulsion=repulsion, **CHAIN_TERMS)


def argon(epsilon=0.0103, sigma=3.4, cutoff=6.0):
    model = LennardJones((18,), cutoff, epsilon=epsilon, sigma=sigma)
    return potfit.Potential(model, {"log_epsilon": np.log([epsilon]), "log_sigma": np.log([sigma])})


def argon_crystal(repeats=3, constant=5.7):
    return bulk("Ar", a=constant, cubic=True) * repeats
