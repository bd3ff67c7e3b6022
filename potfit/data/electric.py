"""The labels of a structure's charges and of its response to a field, and their units."""

import dataclasses
import re
from typing import Any

import numpy as np
from ase import units

from potfit.data.labels import Label
from potfit.exceptions import PotfitError
from potfit.support.wording import suggest


class _Polarization(Label):
    def nearest_to(self, predicted: Any, values: Any, cells: Any, periodic: Any) -> Any:
        """A crystal's polarization is known only up to one charge times any lattice vector."""
        arrays = values.__array_namespace__()
        cells = arrays.where(periodic[..., None, None], cells, np.eye(3, dtype=cells.dtype))
        misses = arrays.nan_to_num(predicted - values)[..., None]
        quanta = arrays.round(arrays.linalg.solve(cells.mT, misses))
        return values + periodic[..., None] * (quanta * cells).sum(axis=-2)


DIPOLE = Label(
    "dipole", "frame", (3,), "e·Å", True, ("dipole_moment", "dipoles", "REF_dipole", "mu")
)
CHARGES = Label(
    "charges",
    "atom",
    (),
    "e",
    spellings=("charge", "REF_charges", "partial_charges", "atom_charge"),
)
POLARIZATION = _Polarization("polarization", "frame", (3,), "e·Å", True, ("REF_polarization",))
BORN = Label(
    "born_effective_charges",
    "atom",
    (3, 3),
    "e",
    spellings=("born_charge", "born_charges", "REF_becs", "bec"),
)
ELECTRIC = {label.name: label for label in (DIPOLE, CHARGES, POLARIZATION, BORN)}

# In e·Å, and for a density in e/Å².
_MOMENTS = {"e*Ang": 1.0, "Debye": units.Debye, "e*Bohr": units.Bohr}
_DENSITIES = {"C/m^2": units.C / units.m**2, "uC/cm^2": 0.01 * units.C / units.m**2}
_SPELLINGS = {
    "e*Ang": ("ea", "eang", "eangstrom", "eå"),
    "Debye": ("d", "debye"),
    "e*Bohr": ("ebohr", "ea0", "au"),
    "C/m^2": ("cm2",),
    "uC/cm^2": ("uccm2", "µccm2", "μccm2"),
}


def moment_unit(text: str) -> str:
    """The name of a unit of a dipole or a polarization, from any of its spellings."""
    squeezed = re.sub(r"[\W_]", "", text.lower().replace("²", "2"))
    for name, spellings in _SPELLINGS.items():
        if squeezed in spellings:
            return name
    raise PotfitError(f"{text!r} is not a unit of a dipole. {suggest(text, _SPELLINGS)}")


def found_labels(data: Any) -> list[Label]:
    """Those of these labels that a data set has a field for."""
    return [
        label
        for label in ELECTRIC.values()
        if {label.name, *label.spellings}
        & (data.atom_fields if label.per_atom else data.frame_fields).keys()
    ]


def convert_moments(data: Any, given: dict[Label, str | None], length: float) -> Any:
    """The data set with its dipoles and polarizations in e·Å, under names without a unit.

    A unit is `given` by the user, or stated as in `dipole_debye` or `dipole_unit=Debye`. Otherwise
    it is e times the file's unit of length, which has `length` Å.
    """
    fields, volumes = dict(data.frame_fields), np.abs(np.linalg.det(data.cells))
    for label, unit in given.items():
        stated = fields.pop(f"{label.name}_unit", [None] * len(data))
        names = "|".join(sorted([label.name, *label.spellings], key=len, reverse=True))
        for match in filter(
            None, (re.fullmatch(f"({names})([_(\\[].+)?", key) for key in list(fields))
        ):
            suffix = _unit_or_none(match[2] or "")
            if match[2] and (not suffix or match[1] in fields):
                continue
            found = [unit or suffix or own for own in stated]
            if length == 1 and not any(found):
                continue
            column = np.full(len(data), None, object)
            for frame, value in enumerate(fields.pop(match[0])):
                name = found[frame] and moment_unit(str(found[frame]))
                factor = _MOMENTS.get(name, length)
                factor = _DENSITIES[name] * volumes[frame] if name in _DENSITIES else factor
                numeric = np.asarray(value).dtype.kind in "iuf"
                column[frame] = factor * np.asarray(value) if numeric else value
            fields[match[1]] = column
    return dataclasses.replace(data, frame_fields=fields)


def _unit_or_none(text: str) -> str | None:
    try:
        return moment_unit(text)
    except PotfitError:
        return None
