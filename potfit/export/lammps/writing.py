"""`to_lammps`: the input scripts and data files of an export."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

import potfit
from potfit.data.elements import NAME_FIELD, atomic_number
from potfit.exceptions import PotfitError
from potfit.export.folder import write_folder
from potfit.export.frames import in_standard_cell, trial_frames
from potfit.export.guard import MaxUncertainty
from potfit.export.lammps import molecules
from potfit.export.lammps.checks import MASS, checks_script, listing
from potfit.export.lammps.molecules import atom_style
from potfit.export.lammps.route import Route
from potfit.export.lammps.routing import Wishes, route_for
from potfit.export.state import Spin, for_export, state_facts
from potfit.models.beads.model import require_beads
from potfit.models.beads.topology import Topology, mass_of, name_of
from potfit.potential import Potential, PotentialLike
from potfit.support.destinations import PathLike
from potfit.support.validation import Finite, validated

EXAMPLE = """\
# A short run. From this folder: lmp -in example.in
# Unless you gave the structure, it is made up, and its energies mean nothing.
# A potential with an uncertainty then reports it, or stops if it has a max_uncertainty.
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


@validated
def to_lammps(
    potential: PotentialLike,
    out: PathLike,
    *,
    elements: Any = None,
    atoms: Any = None,
    max_uncertainty: MaxUncertainty | None = None,
    pair_style: Literal["kim", "mliap"] | None = None,
    lmp: PathLike | None = None,
    charge: Finite | None = None,
    spin: Spin | None = None,
) -> Path:
    """Write a folder for LAMMPS, with `potential.in` to include after `read_data`.

    >>> folder = potfit.export.to_lammps("run", "md", elements=["Ar"])
    >>> (folder / "potential.in").exists()
    True

    Args:
        potential: A potential, or the path of its file.
        out: The folder, which is returned. It can be moved.
        elements: The element or bead of each atom type. By default, the potential's in order,
            which the masses in LAMMPS must then bear out.
        atoms: The structure for `example.data`. By default, a made-up one.
        max_uncertainty: eV/Å. A run stops when an atom has more. By default a network only reports
            the first atom above the potential's own limit.
        pair_style: How a network runs. By default it is "kim", unless that is not possible.
        lmp: The LAMMPS that will run it, which is asked whether it has KIM. By default, `lmp` on
            PATH, if there is one.
        charge, spin: The total charge and the multiplicity, if the potential knows several.
    """
    source, potential = potential, for_export(potential, charge, spin)
    types, beads = _atom_types(potential, elements), potential.topology
    route = route_for(potential, Wishes(types, pair_style, max_uncertainty, lmp))
    if atoms is None:
        example = trial_frames(potential, types)[0]
    else:
        require_beads(beads, atoms.numbers, atoms.arrays.get(NAME_FIELD), "The structure")
        if unknown := set(atoms.numbers.tolist()) - set(types):
            name = name_of(min(unknown), beads)
            raise PotfitError(
                f"The structure has {name}, which is not an atom type of this export."
            )
        example = in_standard_cell(atoms, potential.cutoff)
    files = {
        "potential.in": potential_script(types, route, beads),
        "checks.in": checks_script(types, potential.elements, beads, elements is not None),
        "example.in": EXAMPLE.format(style=atom_style(beads)),
        "example.data": data_text(example, types, beads),
        **route.files,
    }
    symbols = [chemical_symbols[number] for number in types]
    names = [name_of(number, beads) for number in types]
    return write_folder(
        out,
        "lammps",
        files,
        potential,
        source,
        elements=symbols,
        names=names,
        **route.facts,
        **state_facts(potential, "whole" in route.facts),
    )


def _atom_types(potential: Potential, elements: Sequence[str | int] | None) -> list[int]:
    if elements is None:
        return list(potential.elements)
    names = elements.replace(",", " ").split() if isinstance(elements, str) else elements
    beads = potential.topology
    types = [beads.types.get(str(name), 0) if beads else atomic_number(name) for name in names]
    unknown = [name for name, z in zip(names, types, strict=True) if z not in potential.elements]
    if unknown or not types:
        known = " ".join(name_of(number, beads) for number in potential.elements)
        fault = f"The potential does not know {unknown[0]}" if unknown else "No element is given"
        raise PotfitError(f"{fault}. Give one of {known} for each atom type, in their order.")
    return types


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
