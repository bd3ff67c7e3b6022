"""What is known of an atom's energy without any labels."""

from collections.abc import Sequence

import numpy as np
from ase import units
from ase.data import chemical_symbols

# eV for each atom, to take an element in its usual state at 0 K apart. The values are from Kittel,
# Introduction to Solid State Physics, 8th edition, table 3.1. Hydrogen has half the bond of H₂.
_COHESION = dict(  # noqa: C408
    H=2.24, He=0.001, Li=1.63, Be=3.32, B=5.81, C=7.37, N=4.92, O=2.60, F=0.84, Ne=0.020,
    Na=1.113, Mg=1.51, Al=3.39, Si=4.63, P=3.43, S=2.85, Cl=1.40, Ar=0.080,
    K=0.934, Ca=1.84, Sc=3.90, Ti=4.85, V=5.31, Cr=4.10, Mn=2.92, Fe=4.28, Co=4.39, Ni=4.44,
    Cu=3.49, Zn=1.35, Ga=2.81, Ge=3.85, As=2.96, Se=2.46, Br=1.22, Kr=0.116,
    Rb=0.852, Sr=1.72, Y=4.37, Zr=6.25, Nb=7.57, Mo=6.82, Tc=6.85, Ru=6.74, Rh=5.75, Pd=3.89,
    Ag=2.95, Cd=1.16, In=2.52, Sn=3.14, Sb=2.75, Te=2.19, I=1.11, Xe=0.16,
    Cs=0.804, Ba=1.90, La=4.47, Ce=4.32, Pr=3.70, Nd=3.40, Sm=2.14, Eu=1.86, Gd=4.14, Tb=4.05,
    Dy=3.04, Ho=3.14, Er=3.29, Tm=2.42, Yb=1.60, Lu=4.43, Hf=6.44, Ta=8.10, W=8.90, Re=8.03,
    Os=8.17, Ir=6.94, Pt=5.84, Au=3.81, Hg=0.67, Tl=1.88, Pb=2.03, Bi=2.18, Po=1.50, Rn=0.202,
    Ra=1.66, Ac=4.25, Th=6.20, U=5.55, Np=4.73, Pu=3.60, Am=2.73, Cm=3.99,
)  # fmt: skip
# For the few radioactive elements that were never measured.
_USUAL_COHESION = 3.0
# The electrons in the shells that a pseudopotential usually leaves out.
_CORES = np.array([0, 2, 10, 18, 28, 36, 46, 54, 68, 78, 86])


def cohesive_energies(elements: Sequence[int]) -> np.ndarray:
    """(elements,) eV, positive."""
    return np.array([_COHESION.get(chemical_symbols[z], _USUAL_COHESION) for z in elements])


def plausible_energies(elements: Sequence[int]) -> np.ndarray:
    """(3, elements) eV: roughly a bonded atom's energy, on each of the usual energy zeros.

    They count from free atoms, from ions without their valence electrons, and from bare nuclei.
    The last is the expansion of Thomas, Fermi, Scott and Schwinger.
    """
    numbers = np.array(elements, float)
    valence = numbers - _CORES[np.searchsorted(_CORES, numbers) - 1]
    whole = 0.7687 * numbers ** (7 / 3) - 0.5 * numbers**2 + 0.2699 * numbers ** (5 / 3)
    return -cohesive_energies(elements) - units.Hartree * np.array(
        [0 * numbers, 0.5 * valence**1.8, whole]
    )
