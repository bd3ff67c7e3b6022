"""The elements: their names and type numbers in files, and what is known of them without labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from ase import units
from ase.data import atomic_numbers, chemical_symbols, covalent_radii

from potfit.exceptions import PotfitError
from potfit.neighbors.search import neighbor_pairs
from potfit.support.wording import spell_option

if TYPE_CHECKING:
    from potfit.data.dataset import Dataset

HEAVIEST = len(chemical_symbols) - 1
# The per-atom field that holds the names of beads.
NAME_FIELD = "bead"
# Lengths in Å that are read as Bohr give about 0.53; metals under pressure stay above 0.7.
SHORTEST_TYPICAL_BOND = 0.65

Geometry = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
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


def atomic_number(element: str | int) -> int:
    """The atomic number of a symbol in any letter case, or of an atomic number."""
    text = str(element).strip()
    number = int(text) if text.isdecimal() else atomic_numbers.get(text.capitalize(), 0)
    if not 1 <= number <= HEAVIEST:
        raise PotfitError(f"{element!r} is not a chemical element. Give a symbol such as Cu.")
    return number


def is_symbol(name: str) -> bool:
    """Whether a name is an element's symbol, in any letter case."""
    return atomic_numbers.get(name.capitalize(), 0) > 0


def type_names(data: "Dataset") -> dict[int, str]:
    """For each atomic number of a data set its symbol, or the one bead that it stands in for."""
    names = {number: chemical_symbols[number] for number in data.elements}
    column = data.atom_fields.get(NAME_FIELD)
    if column is not None and all(own is not None and own.dtype.kind == "U" for own in column):
        pairs = set(zip(data.numbers.tolist(), np.concatenate(column).tolist(), strict=True))
        names |= pairs if len(pairs) == len(names) else ()
    return names


def numbers_of_types(
    types: Iterable[object], elements: Mapping[str, str] | None, place: str, first_type: int = 1
) -> np.ndarray:
    """Atomic numbers (atoms,) of a file's symbols, labels or type numbers.

    `elements` is the user's map. Its keys "#0", "#1", ... stand for a list, which counts from the
    format's `first_type`. A bare number is never taken for an atomic number: most are types.
    """
    names = [str(name) for name in types]
    known = {}
    for name in dict.fromkeys(names):
        symbol = name
        if elements and name in elements:
            symbol = elements[name]
        elif elements and name.isdecimal():
            symbol = elements.get(f"#{int(name) - first_type}", name)
        known[name] = atomic_numbers.get(symbol.capitalize(), 0)
    unknown = sorted((name for name in known if not known[name]), key=lambda n: (len(n), n))
    if unknown:
        example = ",".join(f"{name}:SYMBOL" for name in unknown[:8])
        raise PotfitError(
            f"{place}: the file does not say which element each of the atom types "
            f"{', '.join(unknown[:8])} is. Set {spell_option('elements', example)}."
        )
    return np.fromiter(map(known.__getitem__, names), np.int64, len(names))


def bond_ratios(geometry: Geometry, cutoff: float = 3.0) -> np.ndarray:
    """(atoms,) each atom's least distance over the sum of covalent radii; inf with no neighbor.

    `geometry` holds numbers, positions, cell and pbc, in Å.
    """
    numbers, positions, cell, pbc = geometry
    centers, others, shifts = neighbor_pairs(positions, cell, pbc, cutoff)
    lengths = np.linalg.norm(positions[others] - positions[centers] + shifts @ cell, axis=1)
    radii = covalent_radii[numbers]
    ratios = np.full(len(numbers), np.inf)
    np.minimum.at(ratios, centers, lengths / (radii[centers] + radii[others]))
    return ratios


def typical_bond_ratio(geometries: Iterable[Geometry], cutoff: float = 3.0) -> float:
    """The median of `bond_ratios` over the atoms of some frames."""
    ratios = [bond_ratios(geometry, cutoff) for geometry in geometries if len(geometry[0]) > 1]
    return float(np.median(np.concatenate(ratios))) if ratios else 1.0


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
