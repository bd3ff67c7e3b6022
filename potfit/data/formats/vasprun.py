"""VASP's vasprun.xml.

A step's `e_fr_energy` is the free energy plus PSTRESS times the volume.
"""

import itertools
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from potfit.data import units
from potfit.data.elements import numbers_of_types
from potfit.data.formats import outcar
from potfit.data.formats.numbers import parse_floats, split_columns
from potfit.data.reading.frames import Frame, Reading
from potfit.data.reading.jobs import charge_field
from potfit.neighbors import lattice
from potfit.support.files import open_text

_ENDED_EARLY = {
    expat.errors.codes[message]
    for message in (expat.errors.XML_ERROR_NO_ELEMENTS, expat.errors.XML_ERROR_UNCLOSED_TOKEN)
}


def read_vasprun(path: Path, reading: Reading) -> None:
    """Add the converged first-principles steps to `reading`."""
    reading.defaults |= {"stress_unit": "kbar", "stress_sign": "compression"}
    run = _Run(reading)
    try:
        with open_text(path) as file:
            while run.gives_labels and (text := file.read(1 << 16)):
                run.parser.Parse(text, False)
        run.parser.Parse("", run.gives_labels)
    except expat.ExpatError as error:
        if error.code not in _ENDED_EARLY:
            message = f"the XML is damaged ({expat.ErrorString(error.code)}). Copy it again."
            raise reading.error(message, run.index, error.lineno) from None
        if run.step_is_open or not run.index:
            reading.cut_short(run.index, error.lineno)
        else:
            reading.notes.append(f"the run is unfinished: the file ends after step {run.index - 1}")
    except ValueError as error:
        raise reading.error(str(error), run.index, run.line) from None
    reading.leave_out_unconverged(run.unconverged, "ending at NELM")
    outcar.note_learned_steps(reading, run.learned)


class _Run:
    """What has been read so far. Each child of the root is built, read and forgotten."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.line = self.index = self.learned = self.depth = 0
        self.unconverged: list[int] = []
        self.step_is_open, self.gives_labels = False, True
        self.tags: dict[str, str] = {}
        self.numbers = np.zeros(0, np.int64)
        self.most_iterations, self.pressure = np.inf, 0.0
        self.electrons, self.valences = np.nan, np.zeros(0)
        self.builder = TreeBuilder()
        self.lines: dict[Element, int] = {}
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        if self.depth == 2:
            self.builder, self.lines = TreeBuilder(), {}
            self.parser.CharacterDataHandler = self.builder.data
            self.step_is_open = tag == "calculation"
        self.lines[self.builder.start(tag, attributes)] = self.parser.CurrentLineNumber

    def _end(self, tag: str) -> None:
        self.depth -= 1
        if not self.depth:
            return
        element = self.builder.end(tag)
        if self.depth == 1 and self.gives_labels:
            self.line, self.step_is_open = self.lines[element], False
            self._read(element)

    def _read(self, element: Element) -> None:
        if element.tag == "parameters":
            items = reversed(element.findall(".//i"))
            self.tags = {item.get("name", ""): (item.text or "").strip() for item in items}
            self.most_iterations = self._number(element, ".//i[@name='NELM']", np.inf)
            self.pressure = self._number(element, ".//i[@name='PSTRESS']", 0.0)
            self.electrons = self._number(element, ".//i[@name='NELECT']", np.nan)
            if outcar.has_fixed_density(self.tags):
                outcar.note_fixed_density(self.reading, self.tags)
                self.gives_labels = False
        elif element.tag == "atominfo":
            cells = element.findall("array[@name='atoms']/set/rc/c[1]")
            symbols = [(cell.text or "").strip() for cell in cells]
            place = self.reading.place(line=self.line)
            self.numbers = numbers_of_types(symbols, self.reading.options.type_map, place)
            kinds = element.findall("array[@name='atomtypes']/set/rc")
            valences = {str(n): self._number(k, "c[4]", np.nan) for n, k in enumerate(kinds, 1)}
            types = element.findall("array[@name='atoms']/set/rc/c[2]")
            self.valences = np.array([valences.get((t.text or "").strip(), np.nan) for t in types])
        elif element.find("scstep") is not None:
            # The iterations that follow the structure are those of a linear response.
            before = itertools.takewhile(lambda child: child.tag != "structure", element)
            converged = sum(child.tag == "scstep" for child in before) < self.most_iterations
            # The numbers of a step that diverged often overflow their columns.
            if converged or self.reading.options.keep_unconverged:
                self.reading.frames.append(self._parse_step(element))
            self.unconverged += [self.index] * (not converged)
            self.index += 1
            self.gives_labels = not outcar.has_one_ground_state(self.tags)
        elif element.tag in ("calculation", "structure") and "name" not in element.attrib:
            self.learned += 1
            self.index += 1

    def _parse_step(self, step: Element) -> Frame:
        cell = self._table(step, "structure/crystal/varray[@name='basis']", 3)
        fractions = self._table(step, "structure/varray[@name='positions']", len(self.numbers))
        if cell is None or fractions is None or step.find("energy/i[@name='e_fr_energy']") is None:
            self.line = self.lines[step]
            raise ValueError("this step has no structure or no free energy. Is the file whole?")
        enthalpy = self._number(step, "energy/i[@name='e_fr_energy']", np.nan)
        work = self.pressure * units.stress_factor("kbar") * float(lattice.volumes(cell))
        values: dict[str, Any] = {"free_energy": enthalpy - work}
        values |= charge_field(self.valences, self.electrons)
        if (stress := self._table(step, "varray[@name='stress']", 3)) is not None:
            values["stress"] = stress
        forces = self._table(step, "varray[@name='forces']", len(self.numbers))
        columns = {} if forces is None else {"forces": forces}
        line = self.lines[step]
        return Frame(self.index, self.numbers, fractions @ cell, cell, None, values, columns, line)

    def _number(self, element: Element, query: str, default: float) -> float:
        found = element.find(query)
        return default if found is None else float(self._row(found, 1)[0])

    def _table(self, element: Element, query: str, rows: int) -> np.ndarray | None:
        found = element.find(query)
        if found is None:
            return None
        self.line = self.lines[found]
        if len(found) != rows or not rows:
            raise ValueError(f"{found.get('name')} has {len(found)} rows, not {rows}. Is it whole?")
        return np.array([self._row(row, 3) for row in found])

    def _row(self, element: Element, count: int) -> np.ndarray:
        self.line = self.lines[element]
        return parse_floats(split_columns(element.text or ""), count)
