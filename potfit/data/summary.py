"""The few lines that say what a read found."""

import numpy as np

from potfit.data.dataset import Dataset, Source
from potfit.data.elements import chemical_symbols, type_names
from potfit.data.options import ReadOptions
from potfit.support.wording import counted


def summarize(dataset: Dataset, most_notes: int | None = 8) -> str:
    """Frames, elements, labels, and the keys and units of each kind of file."""
    lines = [_describe_frames(dataset)]
    counts = dataset.label_counts()
    lines.append(
        f"Labels: {counted(counts['energy'], 'energy')}, "
        f"{counted(counts['forces'], 'force component')}, {counted(counts['stress'], 'stress')}"
    )
    if dataset.isolated_energies:
        energies = sorted(dataset.isolated_energies.items())
        listed = ", ".join(f"{chemical_symbols[number]} {value:.6f}" for number, value in energies)
        lines.append(f"Isolated atoms (eV): {listed}")
    if (dataset.frame_weights != 1).any() or (dataset.atom_weights != 1).any():
        lines.append(
            f"Weights other than 1: {counted(int((dataset.frame_weights != 1).sum()), 'frame')}, "
            f"{counted(int((dataset.atom_weights != 1).sum()), 'atom')}"
        )
    alike: dict[str, list[str]] = {}
    for source in dataset.sources:
        alike.setdefault(describe_conventions(source), []).append(source.name)
    for description, names in alike.items():
        more = f" and {len(names) - 1} more" if len(names) > 2 else ""
        lines.append(f"{names[0] + more if more else ', '.join(names)}: {description}")
    notes = [f"{source.name}: {note}" for source in dataset.sources for note in source.notes]
    lines += notes[:most_notes]
    if most_notes is not None and len(notes) > most_notes:
        lines.append(f"... and {len(notes) - most_notes} more notes; potfit inspect lists all")
    return "\n".join(lines)


def describe_conventions(source: Source) -> str:
    """One line on a file's format, keys, units and signs."""
    used = source.conventions
    parts = [source.format + (", in eV and Å" if used == ReadOptions() else "")]
    if used.length_unit not in (None, "Ang"):
        parts.append(f"lengths in {used.length_unit}")
    if used.energy_key:
        shift = f", shifted by {used.energy_shift} eV per atom" if used.energy_shift else ""
        parts.append(f"energy from '{used.energy_key}' in {used.energy_unit}{shift}")
    if used.forces_key:
        sign = ", as gradients" if used.force_sign == "gradient" else ""
        parts.append(f"forces from '{used.forces_key}' in {used.force_unit}{sign}")
    detail = f", {used.stress_sign} positive" if used.stress_sign else ""
    detail += f", order {used.stress_order}" if used.stress_order else ""
    if used.stress_key:
        parts.append(f"stress from '{used.stress_key}' in {used.stress_unit}{detail}")
    if used.virial_key:
        parts.append(f"stress from the virial '{used.virial_key}' in {used.energy_unit}{detail}")
    return "; ".join(parts)


def _describe_frames(dataset: Dataset) -> str:
    if not len(dataset):
        return "0 frames"
    fewest, most = dataset.atom_counts.min(), dataset.atom_counts.max()
    sizes = counted(int(most), "atom") if fewest == most else f"{fewest} to {most} atoms"
    periodic = int(np.any(dataset.pbc, axis=1).sum())
    symbols = " ".join(type_names(dataset).values())
    return (
        f"{counted(len(dataset), 'frame')} of {sizes} ({periodic:,} periodic); elements {symbols}"
    )
