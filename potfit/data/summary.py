"""What a read found, in a few lines or as the facts that a notebook shows."""

import collections
from collections.abc import Mapping

import numpy as np

from potfit.data.dataset import Dataset, Source
from potfit.data.electric import found_labels
from potfit.data.elements import chemical_symbols, type_names
from potfit.data.labels import LABELS
from potfit.data.options import ReadOptions
from potfit.support.wording import counted, listed


def summarize(dataset: Dataset, most_notes: int | None = 8) -> str:
    """Frames, elements, labels, and the keys and units of each kind of file."""
    lines = [_describe_frames(dataset)]
    lines.append(f"Labels: {describe_labels(dataset.label_counts())}")
    if further := [label.name for label in found_labels(dataset)]:
        lines.append(f"Further labels, fitted only if also_fit names them: {', '.join(further)}")
    if dataset.isolated_energies:
        energies = sorted(dataset.isolated_energies.items())
        named = ", ".join(f"{chemical_symbols[number]} {value:.6f}" for number, value in energies)
        lines.append(f"Isolated atoms (eV): {named}")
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
    periodic = int(np.any(dataset.pbc, axis=1).sum())
    symbols = " ".join(type_names(dataset).values())
    return (
        f"{counted(len(dataset), 'frame')} of {_sizes(dataset)} ({periodic:,} periodic); "
        f"elements {symbols}"
    )


def dataset_facts(data: Dataset) -> dict[str, str]:
    """What a set holds, from counts alone."""
    if not len(data):
        return {"Frames": "0"}
    atoms, labels = np.bincount(data.numbers), data.label_counts()
    groups = collections.Counter(
        str(name) for name in data.frame_fields.get("config_type", ()) if name is not None
    )
    files = (f"{source.name}: {describe_conventions(source)}" for source in data.sources)
    return {
        "Frames": f"{len(data):,} of {_sizes(data)}, {int(data.pbc.any(axis=1).sum()):,} periodic",
        "Atoms": listed(f"{name} {atoms[number]:,}" for number, name in type_names(data).items()),
        "Labels": describe_labels({name: n for name, n in labels.items() if n}) or "none",
        "Groups": listed(f"{name} ({count:,})" for name, count in groups.most_common()),
        "Fields": listed([*data.frame_fields, *(f"{n} (per atom)" for n in data.atom_fields)]),
        "Isolated atoms": listed(
            f"{chemical_symbols[number]} {energy:.4f} eV"
            for number, energy in sorted(data.isolated_energies.items())
        ),
        "Read from": listed(files, separator="\n"),
        "Notes": listed(
            (f"{s.name}: {note}" for s in data.sources for note in s.notes), separator="\n"
        ),
    }


def describe_labels(counts: Mapping[str, int]) -> str:
    """Such as "10 energies, 90 force components", from `Dataset.label_counts`."""
    return ", ".join(
        counted(counts[label.name], label.noun + " component" * label.per_atom)
        for label in LABELS
        if label.name in counts
    )


def _sizes(data: Dataset) -> str:
    fewest, most = int(data.atom_counts.min()), int(data.atom_counts.max())
    return counted(most, "atom") if fewest == most else f"{fewest:,} to {most:,} atoms"
