"""`to_lammps`."""

import os
from collections.abc import Sequence
from pathlib import Path

from ase.data import chemical_symbols

from potfit.data.elements import atomic_number
from potfit.exceptions import PotfitError
from potfit.export.folder import write_folder
from potfit.export.frames import trial_frames
from potfit.export.lammps import inputs
from potfit.export.lammps.mliap import mliap_route
from potfit.export.lammps.native import is_native, native_route
from potfit.potential import Potential, as_potential


def to_lammps(
    potential: Potential | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    elements: Sequence[str | int] | None = None,
) -> Path:
    """Write a folder for LAMMPS, with `potential.in` to include after `read_data`.

    Args:
        potential: A potential, or the path of its file.
        out: The folder, which is returned. It can be moved.
        elements: The element of each atom type. By default, the potential's in their order.
    """
    potential = as_potential(potential)
    types = _atom_types(potential, elements)
    route = (native_route if is_native(potential) else mliap_route)(potential, types)
    files = {
        "potential.in": inputs.potential_script(types, route.commands),
        "checks.in": inputs.checks_script(types, potential.elements),
        "example.in": inputs.EXAMPLE,
        "example.data": inputs.data_text(trial_frames(potential, types)[0], types),
        **route.files,
    }
    symbols = [chemical_symbols[number] for number in types]
    return write_folder(out, "lammps", files, elements=symbols, **route.facts)


def _atom_types(potential: Potential, elements: Sequence[str | int] | None) -> list[int]:
    if elements is None:
        return list(potential.elements)
    names = elements.replace(",", " ").split() if isinstance(elements, str) else elements
    types = [atomic_number(name) for name in names]
    unknown = [chemical_symbols[number] for number in types if number not in potential.elements]
    if unknown or not types:
        known = " ".join(chemical_symbols[number] for number in potential.elements)
        fault = f"The potential does not know {unknown[0]}" if unknown else "No element is given"
        raise PotfitError(f"{fault}. Give one of {known} for each atom type, in their order.")
    return types
