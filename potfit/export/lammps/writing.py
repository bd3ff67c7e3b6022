"""`to_lammps`."""

import os
from collections.abc import Sequence
from pathlib import Path

from ase import Atoms
from ase.data import chemical_symbols

from potfit.data.elements import NAME_FIELD, atomic_number
from potfit.exceptions import PotfitError
from potfit.export.folder import write_folder
from potfit.export.frames import in_standard_cell, trial_frames
from potfit.export.lammps import inputs
from potfit.export.lammps.checks import checks_script
from potfit.export.lammps.molecules import atom_style
from potfit.export.lammps.routing import route_for
from potfit.models.beads import require_beads
from potfit.models.topology import name_of
from potfit.potential import Potential, as_potential


def to_lammps(
    potential: Potential | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    elements: Sequence[str | int] | None = None,
    atoms: Atoms | None = None,
) -> Path:
    """Write a folder for LAMMPS, with `potential.in` to include after `read_data`.

    Args:
        potential: A potential, or the path of its file.
        out: The folder, which is returned. It can be moved.
        elements: The element or bead of each atom type. By default, the potential's in order,
            which the masses in LAMMPS must then bear out.
        atoms: The structure for `example.data`. By default, a made-up one.
    """
    source, potential = potential, as_potential(potential)
    types, beads = _atom_types(potential, elements), potential.topology
    route = route_for(potential, types)
    if atoms is None:
        example = trial_frames(potential, types)[0]
    else:
        require_beads(beads, atoms.numbers, atoms.arrays.get(NAME_FIELD), "The structure")
        if unknown := set(atoms.numbers.tolist()) - set(types):
            name = name_of(min(unknown), beads)
            raise PotfitError(f"The structure has {name}, which is no atom type of this export.")
        example = in_standard_cell(atoms, potential.cutoff)
    files = {
        "potential.in": inputs.potential_script(types, route, beads),
        "checks.in": checks_script(types, potential.elements, beads, elements is not None),
        "example.in": inputs.EXAMPLE.format(style=atom_style(beads)),
        "example.data": inputs.data_text(example, types, beads),
        **route.files,
    }
    symbols = [chemical_symbols[number] for number in types]
    names = [name_of(number, beads) for number in types]
    return write_folder(
        out, "lammps", files, potential, source, elements=symbols, names=names, **route.facts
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
