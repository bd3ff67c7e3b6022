"""Taking labels out of frames, in eV and Å and with ASE's signs."""

from typing import Any

import numpy as np

from potfit.data import units
from potfit.data.options import ReadOptions, parse_stress_order
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.keys import Keys, classify
from potfit.neighbors import lattice
from potfit.support.wording import advise_on_number, counted, spell_option


def take_energies(reading: Reading, keys: Keys, used: ReadOptions) -> np.ndarray:
    """(frames,) eV. Of a free energy and an energy, the first is taken and the other kept."""
    energies = np.full(len(reading.frames), np.nan)
    factor = units.energy_factor(used.energy_unit or "eV")
    for slot, frame in enumerate(reading.frames):
        taken = None
        for key in keys.energy:
            if key not in frame.values:
                continue
            value = frame.values[key]
            if type(value) is not float:
                value = as_numbers(reading, frame, key, value, (1,))[0]
            if taken is None and value == value:
                taken, energies[slot] = key, value
            elif taken is not None and value == value and value != energies[slot]:
                _check_second_energy(reading, frame, taken, key, (value - energies[slot]) * factor)
                continue
            del frame.values[key]
    return energies * factor


def _check_second_energy(
    reading: Reading, frame: Frame, first: str, second: str, gap: float
) -> None:
    kinds = [classify(key, False) or (key, "") for key in (first, second)]
    if kinds[0][0] != kinds[1][0]:
        return
    # An electronic entropy term is small. A larger gap means that one of the two was edited.
    if kinds[0] == kinds[1] or abs(gap) > max(1.0, 0.1 * len(frame.numbers)):
        raise reading.error(
            f"{first!r} and {second!r} differ by {abs(gap):.6g} eV. Choose the one that belongs to "
            f"the forces, as in {spell_option('energy_key', first)}.",
            frame.index,
            frame.line,
        )


def take_forces(reading: Reading, keys: Keys, used: ReadOptions, offsets: np.ndarray) -> np.ndarray:
    """(atoms, 3) eV/Å."""
    forces = np.full((offsets[-1], 3), np.nan)
    for frame, start in zip(reading.frames, offsets.tolist(), strict=False):
        present = [key for key in keys.forces if key in frame.columns]
        if not present:
            continue
        column = np.asarray(frame.columns.pop(present[0]))
        if column.shape != frame.positions.shape or column.dtype.kind not in "fiu":
            raise reading.error(
                f"{present[0]!r} must hold three numbers for each atom. Name the forces with "
                f"{spell_option('forces_key', 'KEY')}.",
                frame.index,
                frame.line,
            )
        for key in present[1:]:
            rivals = classify(key, True) == classify(present[0], True)
            if rivals and not np.array_equal(frame.columns.pop(key), column):
                raise reading.error(
                    f"{present[0]!r} and {key!r} differ. Choose one, as in "
                    f"{spell_option('forces_key', key)}.",
                    frame.index,
                    frame.line,
                )
        forces[start : start + len(column)] = column
    sign = -1 if used.force_sign == "gradient" else 1
    return forces * (sign * units.force_factor(used.force_unit or "eV/Ang"))


def take_stresses(
    reading: Reading, keys: Keys, used: ReadOptions, cells: np.ndarray, pbc: np.ndarray
) -> np.ndarray:
    """(frames, 6) eV/Å³, in Voigt order and tension positive, from stresses and virials."""
    stresses = _take_tensors(reading, keys.stress, used)
    stresses *= units.stress_factor(used.stress_unit or "eV/Ang^3")
    virials = _take_tensors(reading, keys.virial, used)
    virials *= units.energy_factor(used.energy_unit or "eV")
    if used.stress_sign == "compression":
        stresses = -stresses
    # Where a file has both, the user's sign is that of its stress.
    if used.stress_sign != "tension" or keys.stress:
        virials = -virials

    possible = lattice.can_have_stress(cells, pbc)
    given = ~(np.isnan(stresses) & np.isnan(virials)).all(axis=1)
    if left_out := int((given & ~possible).sum()):
        reading.notes.append(
            f"the stress of {counted(left_out, 'frame')} without a volume or a periodic axis is "
            "left out"
        )
    stresses[~possible] = np.nan
    virials /= np.where(possible, lattice.volumes(cells), np.nan)[:, None]
    _check_agreement(reading, keys, stresses, virials)
    return np.where(np.isnan(stresses), virials, stresses)


def _take_tensors(reading: Reading, keys: list[str], used: ReadOptions) -> np.ndarray:
    tensors = np.full((len(reading.frames), 9), np.nan)
    order = parse_stress_order(used.stress_order) if used.stress_order else slice(None)
    for slot, frame in enumerate(reading.frames if keys else ()):
        for key in keys:
            if key in frame.values:
                numbers = as_numbers(reading, frame, key, frame.values.pop(key), (6, 9))
                tensors[slot] = numbers if len(numbers) == 9 else numbers[_FULL_FROM_VOIGT]
                break
    upper, lower = tensors[:, [0, 4, 8, 5, 2, 1]], tensors[:, [0, 4, 8, 7, 6, 3]]
    skew = np.abs(upper - lower) > 0.1 * np.abs(upper).max(axis=1, keepdims=True) + 1e-4
    if skew.any():
        frame = reading.frames[int(np.flatnonzero(skew.any(axis=1))[0])]
        raise reading.error(
            f"the nine components of {keys[0]!r} do not form a symmetric matrix. Write it row by "
            f"row, or leave it out with {spell_option('stress_key', 'none')}.",
            frame.index,
            frame.line,
        )
    # A matrix made from six wrongly ordered numbers is mended by the same permutation.
    return np.where(upper == lower, upper, (upper + lower) / 2)[:, order]


_FULL_FROM_VOIGT = np.array([0, 5, 4, 5, 1, 3, 4, 3, 2])


def _check_agreement(
    reading: Reading, keys: Keys, stresses: np.ndarray, virials: np.ndarray
) -> None:
    both = np.isfinite(stresses) & np.isfinite(virials)
    stresses, virials = np.where(both, stresses, 0), np.where(both, virials, 0)
    tolerances = 0.01 * np.abs(stresses).max(axis=1) + 1e-5
    for slot in np.flatnonzero(np.abs(stresses - virials).max(axis=1) > tolerances)[:1]:
        opposite = np.abs(stresses[slot] + virials[slot]).max() <= tolerances[slot]
        frame = reading.frames[slot]
        raise reading.error(
            f"the {'signs' if opposite else 'values'} of {keys.stress[0]!r} and {keys.virial[0]!r} "
            "disagree: a virial is minus the volume times the stress. Choose the right one with "
            f"{spell_option('stress_key', keys.stress[0])} or "
            f"{spell_option('virial_key', keys.virial[0])}.",
            frame.index,
            frame.line,
        )


def as_numbers(
    reading: Reading, frame: Frame, key: str, value: Any, sizes: tuple[int, ...]
) -> np.ndarray:
    """A frame's value as a flat array with one of `sizes`; NaN where it says that it is absent."""
    if value is None or (isinstance(value, str) and value.lower() in _ABSENT):
        return np.full(sizes[0], np.nan)
    try:
        numbers = np.asarray(value)
    except ValueError:
        numbers = np.asarray(None)
    if numbers.dtype.kind == "f" and numbers.size == 1 and np.isnan(numbers).all():
        return np.full(sizes[0], np.nan)
    if numbers.dtype.kind not in "fiu" or numbers.size not in sizes:
        wanted = "a number" if sizes == (1,) else f"{' or '.join(map(str, sizes))} numbers"
        found = f"not {str(value)[:80]!r}"
        if isinstance(value, bool):
            found = "but it has no value, or the value true or false"
        raise reading.error(
            f"{key!r} must be {wanted}, {found}. {advise_on_number(str(value))}",
            frame.index,
            frame.line,
        )
    return numbers.astype(float).ravel()


_ABSENT = ("", "none", "null", "na", "n/a")
