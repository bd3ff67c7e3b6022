"""Pair terms as an OpenMM force field, whose `CustomNonbondedForce` looks them up in a table."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
from ase.data import atomic_masses, chemical_symbols

from potfit.export.pairs import CLOSEST, pair_function

# In OpenMM's units, nm and kJ/mol. The second is exact in the SI.
ANGSTROM, ELECTRONVOLT = 0.1, 1.602176634e-19 * 6.02214076e23 / 1000

_POINTS = 8192
_ENERGY = "potfit_energies(r, potfit_rows(species1, species2))"
# The format has no tag for a cutoff, nor for an energy of single atoms.
_SCRIPT = """
import openmm

references = openmm.CustomExternalForce("reference")
references.addPerParticleParameter("reference")
for force in sys.getForces():
    if isinstance(force, openmm.CustomNonbondedForce) and force.getEnergyFunction() == {energy!r}:
        force.setCutoffDistance({cutoff!r})
        for atom in range(force.getNumParticles()):
            species = round(force.getParticleParameters(atom)[0])
            references.addParticle(atom, [{references!r}[species]])
sys.addForce(references)
"""


def force_field_text(
    terms: Sequence[tuple[Any, Any]], reference_energies: Mapping[int, float]
) -> str:
    """XML for `openmm.app.ForceField`, for topologies in which each atom is a residue.

    Args:
        terms: `Pairwise` models with their parameters, which are added.
        reference_energies: Atomic number -> eV, in the order of their elements.
    """
    cutoff, count = max(model.cutoff for model, _ in terms), len(reference_energies)
    function, distances = pair_function(terms), np.linspace(0, cutoff, _POINTS)
    rows, tables = np.zeros((count, count), int), list[np.ndarray]()
    for own, other in itertools.combinations_with_replacement(range(count), 2):
        rows[own, other] = rows[other, own] = len(tables)
        energies, forces = function(own, other, np.maximum(distances, CLOSEST))
        # OpenMM takes a function for zero outside its table, so the core goes on in a line.
        tables.append(ELECTRONVOLT * (energies + forces * np.maximum(CLOSEST - distances, 0)))
    # A table in two dimensions needs two rows. At a whole row, it is that row's spline.
    if count == 1:
        tables *= 2

    root = ElementTree.Element("ForceField")
    types, residues = _add(root, "AtomTypes"), _add(root, "Residues")
    force = _add(root, "CustomNonbondedForce", energy=_ENERGY, bondCutoff=0)
    _add(force, "PerParticleParameter", name="species")
    for species, number in enumerate(reference_energies):
        symbol = chemical_symbols[number]
        name, mass = f"potfit-{symbol}", atomic_masses[number]
        _add(types, "Type", name=name, element=symbol, mass=mass, **{"class": name})
        _add(_add(residues, "Residue", name=name), "Atom", name=symbol, type=name)
        _add(force, "Atom", type=name, species=species)
    _add(
        force, "Function", name="potfit_rows", type="Discrete2D", xsize=count, ysize=count
    ).text = " ".join(map(str, rows.ravel()))
    limits = {"xmin": 0, "xmax": ANGSTROM * cutoff, "ymin": 0, "ymax": len(tables) - 1}
    sizes = {"xsize": _POINTS, "ysize": len(tables)}
    _add(
        force, "Function", name="potfit_energies", type="Continuous2D", **sizes, **limits
    ).text = "\n".join(f"{energy:.14g}" for energy in np.concatenate(tables).tolist())
    references = [ELECTRONVOLT * energy for energy in reference_energies.values()]
    _add(root, "Script").text = _SCRIPT.format(
        energy=_ENERGY, cutoff=ANGSTROM * cutoff, references=references
    )
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {name: str(v) for name, v in attributes.items()})
