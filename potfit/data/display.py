"""Tables as text and as HTML, and how a data set shows in a notebook. All cells stay text."""

import collections
import html
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from potfit.data.dataset import Dataset
from potfit.data.elements import chemical_symbols, type_names
from potfit.data.summary import describe_conventions
from potfit.support.wording import counted

_MOST_LISTED = 12
# Jupyter would take a name between two dollar signs for a formula.
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"


def printable(text: str) -> str:
    """With control characters spelled out, so that a name cannot steer a terminal."""
    return text if text.isprintable() else "".join(_spelled(character) for character in text)


def _spelled(character: str) -> str:
    return character if character.isprintable() else repr(character)[1:-1]


def escape(text: str) -> str:
    """Lines of text as HTML."""
    return html.escape("\n".join(map(printable, text.split("\n"))))


def text_table(rows: Sequence[Sequence[str]], on_left: Sequence[bool]) -> str:
    """Aligned columns. `on_left` is False for those that hold numbers."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if left else cell.rjust(width)
            for cell, width, left in zip(row, widths, on_left, strict=True)
        ).rstrip()
        for row in rows
    )


def html_table(rows: Sequence[Sequence[str]], on_left: Sequence[bool]) -> str:
    """As `text_table`. The first row is the heading."""

    def line(tag: str, row: Sequence[str]) -> str:
        cells = (_cell(tag, cell, left) for cell, left in zip(row, on_left, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows[1:])
    head = line("th", rows[0])
    return f'<table class="{_NO_FORMULAS}"><thead>{head}</thead><tbody>{body}</tbody></table>'


def html_facts(facts: Mapping[str, str]) -> str:
    """A table of names and values, without those that are empty."""
    body = "".join(
        f"<tr>{_cell('th', name, True)}{_cell('td', value, True)}</tr>"
        for name, value in facts.items()
        if value
    )
    return f'<table class="facts {_NO_FORMULAS}"><tbody>{body}</tbody></table>'


def _cell(tag: str, text: str, on_left: bool) -> str:
    style = ' style="text-align: left"' if on_left else ""
    return f"<{tag}{style}>{escape(text).replace(chr(10), '<br>')}</{tag}>"


def listed(items: Iterable[str], separator: str = ", ") -> str:
    """The first few items, and the number of the others."""
    items = list(items)
    more = [f"and {len(items) - _MOST_LISTED:,} more"] if len(items) > _MOST_LISTED else []
    return separator.join(items[:_MOST_LISTED] + more)


def dataset_facts(data: Dataset) -> dict[str, str]:
    """What a set holds, from counts alone."""
    if not len(data):
        return {"Frames": "0"}
    fewest, most = int(data.atom_counts.min()), int(data.atom_counts.max())
    sizes = counted(most, "atom") if fewest == most else f"{fewest:,} to {most:,} atoms"
    atoms, labels = np.bincount(data.numbers), data.label_counts()
    nouns = {"energy": "energy", "forces": "force component", "stress": "stress"}
    groups = collections.Counter(
        str(name) for name in data.frame_fields.get("config_type", ()) if name is not None
    )
    files = (f"{source.name}: {describe_conventions(source)}" for source in data.sources)
    return {
        "Frames": f"{len(data):,} of {sizes}, {int(data.pbc.any(axis=1).sum()):,} periodic",
        "Atoms": listed(f"{name} {atoms[number]:,}" for number, name in type_names(data).items()),
        "Labels": ", ".join(counted(n, nouns[name]) for name, n in labels.items() if n) or "none",
        "Groups": listed(f"{name} ({count:,})" for name, count in groups.most_common()),
        "Fields": listed([*data.frame_fields, *(f"{n} (per atom)" for n in data.atom_fields)]),
        "Isolated atoms": listed(
            f"{chemical_symbols[number]} {energy:.4f} eV"
            for number, energy in sorted(data.isolated_energies.items())
        ),
        "Read from": listed(files, "\n"),
        "Notes": listed((f"{s.name}: {note}" for s in data.sources for note in s.notes), "\n"),
    }
