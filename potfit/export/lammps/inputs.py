"""The input scripts and data files of an export."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms

import potfit
from potfit.export.lammps import molecules
from potfit.export.lammps.checks import MASS, listing
from potfit.export.lammps.route import Route
from potfit.models.topology import Topology, mass_of

EXAMPLE = """\
# A short run. From this folder: lmp -in example.in
# Unless you gave the structure, it is made up, and its energies mean nothing.
units metal
atom_style {style}
read_data example.data
include potential.in

timestep 0.0005
velocity all create 300 1 mom yes
fix thermostat all nvt temp 300 300 0.05
thermo_style custom step temp pe etotal press
thermo 20
run 100
"""


def potential_script(types: Sequence[int], route: Route, beads: Topology | None) -> str:
    """potential.in, for the atomic numbers of the atom types."""
    lines = [
        f"# Written by potfit {potfit.__version__}. Include it after read_data, from this folder,",
        f"# in metal units. The atom types are {listing(types, beads)}.",
        "include checks.in",
        "",
        *molecules.special_bonds(beads),
        "",
        *route.commands(),
    ]
    if any(style.name == "eam/fs" for style in route.styles):
        lines += ["", "# eam/fs has replaced the masses with those in its file."]
        lines += [f"mass {index} ${{{MASS.format(index)}}}" for index in range(1, len(types) + 1)]
    return "\n".join(lines) + "\n"


def data_text(atoms: Atoms, types: Sequence[int], beads: Topology | None = None) -> str:
    """A data file for atoms that are `in_standard_cell`. Types of one element take turns."""
    kinds = np.zeros(len(atoms), int)
    for number in set(types):
        own = atoms.numbers == number
        kinds[own] = np.resize(np.flatnonzero(np.equal(types, number)) + 1, own.sum())
    labels, positions = molecules.labels(beads, len(atoms)), atoms.positions.tolist()
    images = molecules.image_flags(beads, atoms.get_scaled_positions(wrap=False))
    (x, _, _), (xy, y, _), (xz, yz, z) = atoms.cell.array.tolist()
    lines = [
        f"{atoms.get_chemical_formula() if beads is None else 'Beads'}, from potfit",
        "",
        f"{len(atoms)} atoms",
        f"{len(types)} atom types",
        *molecules.counts(beads, len(atoms)),
        f"0 {x!r} xlo xhi",
        f"0 {y!r} ylo yhi",
        f"0 {z!r} zlo zhi",
        f"{xy!r} {xz!r} {yz!r} xy xz yz",
        "",
        "Masses",
        "",
        *(f"{index} {mass_of(number, beads)}" for index, number in enumerate(types, 1)),
        "",
        f"Atoms # {molecules.atom_style(beads)}",
        "",
        *(
            f"{label} {kind} {' '.join(map(repr, position))}{flags}"
            for label, kind, position, flags in zip(labels, kinds, positions, images, strict=True)
        ),
        *molecules.sections(beads, len(atoms)),
    ]
    return "\n".join(lines) + "\n"
