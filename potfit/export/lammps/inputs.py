"""The input scripts and data files of an export."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms

import potfit
from potfit.export.lammps import molecules
from potfit.models.topology import Topology, mass_of, name_of

# A mass within this many daltons of an element's is taken for that element's.
_SAME_MASS = 0.05

EXAMPLE = """\
# A short run. From this folder: lmp -in example.in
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


def potential_script(types: Sequence[int], commands: Sequence[str], beads: Topology | None) -> str:
    """potential.in, for the atomic numbers of the atom types and a route's commands."""
    lines = [
        f"# Written by potfit {potfit.__version__}. Include it after read_data, from this folder,",
        f"# in metal units. The atom types are {_listing(types, beads)}.",
        "include checks.in",
        "",
        *molecules.special_bonds(beads),
        "",
        *commands,
        "",
        "# Set the masses of isotopes after this file.",
        *(f"mass {index} {mass_of(number, beads)}" for index, number in enumerate(types, 1)),
    ]
    return "\n".join(lines) + "\n"


def checks_script(types: Sequence[int], elements: Sequence[int], beads: Topology | None) -> str:
    """checks.in, which stops if the atom types are not `types`, as far as that shows."""
    mend = (
        f"The potential was exported for {_listing(types, beads)}. Export it again with --elements."
    )
    lines = [
        "# Stops unless the atom types are those of potential.in, by their number and masses.",
        *_stop_if(
            f"extract_setting(ntypes)!={len(types)}", f"the number of atom types differs. {mend}"
        ),
    ]
    for index, number in enumerate(types, 1):
        lines += ["", f"group potfit_type type {index}"]
        for other in elements:
            if abs(mass_of(other, beads) - mass_of(number, beads)) > 2 * _SAME_MASS:
                fault = f"atom type {index} has the mass of {name_of(other, beads)}. {mend}"
                lines += _stop_if(_has_mass(mass_of(other, beads), _SAME_MASS), fault)
        # A mass that was never set reads as next to nothing.
        changed = f"({_has_mass(150.5, 150)})&&!({_has_mass(mass_of(number, beads), _SAME_MASS)})"
        warning = f"atom type {index} gets the mass of {name_of(number, beads)} instead of its own"
        lines += [
            f'if "$({changed})" then &',
            f"""  "print 'WARNING: potfit: {warning}.'\"""",
            "group potfit_type delete",
        ]
    for condition, fault in molecules.faults(beads):
        lines += ["", *_stop_if(condition, fault)]
    return "\n".join(lines) + "\n"


def _has_mass(mass: float, margin: float) -> str:
    return f"abs(mass(potfit_type)-{mass}*count(potfit_type))<{margin}*count(potfit_type)"


def _stop_if(condition: str, message: str) -> list[str]:
    return [f'if "$({condition})" then &', f"""  "print 'ERROR: potfit: {message}'" "quit 1\""""]


def _listing(types: Sequence[int], beads: Topology | None) -> str:
    return ", ".join(f"{index} {name_of(number, beads)}" for index, number in enumerate(types, 1))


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
