"""OpenMM: a `PythonForce` for any potential, and a tabulated force field for pair models."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from potfit.exceptions import PotfitError
from potfit.export.folder import POTENTIAL, Results, potential_bytes, read_record, write_folder
from potfit.export.frames import in_standard_cell, trial_frames
from potfit.export.openmm.force_field import ANGSTROM, ELECTRONVOLT, force_field_text
from potfit.graph.edges import species_of
from potfit.inference.calculator import Calculator
from potfit.models.beads.model import refuse_beads
from potfit.models.description import describe, has_custom_part
from potfit.models.sum import plain_terms
from potfit.potential import Potential, PotentialLike, as_potential, load
from potfit.support.atomic_write import PathLike

_FORCE_FIELD = "forcefield.xml"
_EXAMPLE = '''\
"""A short run. From this folder: python example.py"""

import sys

import openmm
from openmm import app, unit
{imports}
structure = app.PDBFile("example.pdb")
{system}

integrator = openmm.LangevinMiddleIntegrator(
    300 * unit.kelvin, 10 / unit.picosecond, 0.5 * unit.femtosecond
)
simulation = app.Simulation(structure.topology, system, integrator)
simulation.context.setPositions(structure.positions)
simulation.reporters.append(
    app.StateDataReporter(sys.stdout, 20, step=True, potentialEnergy=True, temperature=True)
)
simulation.step(100)
'''


def add_to_openmm(potential: PotentialLike, system: Any, topology: Any) -> Any:
    """Add the potential to an OpenMM system, as a `PythonForce` that is returned.

    Args:
        potential: A potential, or the path of its file.
        system: An `openmm.System`. An empty one gets the topology's atoms and box.
        topology: An `openmm.app.Topology`, for the elements. With a box, the force is periodic.
    """
    openmm = _import_openmm()
    potential, atoms = as_potential(potential), list(topology.atoms())
    refuse_beads(potential.model, "The route to OpenMM", "It runs in LAMMPS, ASE and jax-md.")
    for atom in atoms:
        if atom.element is None:
            raise PotfitError(f"Atom {atom.index} of the topology has no element. Give it one.")
    numbers = np.array([atom.element.atomic_number for atom in atoms], int)
    species_of(numbers, potential.elements)
    if not atoms or system.getNumParticles() not in (0, len(atoms)):
        raise PotfitError(
            f"The system has {system.getNumParticles()} particles, and the topology has "
            f"{len(atoms)} atoms. Give the topology of this system."
        )
    box = topology.getPeriodicBoxVectors()
    if box is None and system.usesPeriodicBoundaryConditions():
        raise PotfitError(
            "The system is periodic, but the topology has no box. Give it one with "
            "setPeriodicBoxVectors."
        )
    if not system.getNumParticles():
        for atom in atoms:
            system.addParticle(atom.element.mass)
        if box is not None:
            system.setDefaultPeriodicBoxVectors(*box)
    force = openmm.PythonForce(Computation(potential, numbers, box is not None))
    force.setUsesPeriodicBoundaryConditions(box is not None)
    force.setName("potfit")
    system.addForce(force)
    return force


class Computation:
    """What a `PythonForce` calls. A saved system names it, and so its name and module must stay."""

    __module__ = "potfit.export.openmm"

    def __init__(self, potential: Potential | bytes, numbers: np.ndarray, periodic: bool) -> None:
        if isinstance(potential, bytes):
            with tempfile.TemporaryDirectory() as scratch:
                Path(scratch, POTENTIAL).write_bytes(potential)
                potential = load(Path(scratch, POTENTIAL))
        self._potential = potential.attach("frames", {})
        self._atoms = Atoms(numbers, pbc=periodic, calculator=Calculator(potential))

    def __call__(self, state: Any) -> tuple[float, np.ndarray]:
        from openmm.unit import angstrom

        atoms = self._atoms
        atoms.positions = state.getPositions(asNumpy=True).value_in_unit(angstrom)
        if atoms.pbc.any():
            atoms.cell = state.getPeriodicBoxVectors(asNumpy=True).value_in_unit(angstrom)
        energy, forces = atoms.get_potential_energy(), atoms.get_forces()
        return ELECTRONVOLT * energy, ELECTRONVOLT / ANGSTROM * forces

    def __reduce__(self) -> tuple[Any, ...]:
        # As the content of its file, a potential names no module that might move.
        own = has_custom_part(describe(self._potential.model))
        saved = self._potential if own else potential_bytes(self._potential, "")
        return Computation, (saved, self._atoms.numbers, bool(self._atoms.pbc.any()))


def to_openmm(potential: PotentialLike, out: PathLike) -> Path:
    """Write a folder for OpenMM with an example run, and return it.

    A pair model becomes `forcefield.xml`, which needs no potfit. Any other is copied, for
    `add_to_openmm`.
    """
    source, potential = potential, as_potential(potential)
    refuse_beads(potential.model, "The route to OpenMM", "It runs in LAMMPS, ASE and jax-md.")
    terms = plain_terms(potential.model, potential.params)
    tabulated = potential.abilities.only_pairs
    frame = trial_frames(potential)[0]
    files: dict[str, str | bytes] = {}
    if tabulated:
        frame = openmm_frame(frame, potential.cutoff)
        files[_FORCE_FIELD] = force_field_text(terms, potential.reference_energies)
        imports = ""
        system = (
            f'force_field = app.ForceField("{_FORCE_FIELD}")\n'
            "system = force_field.createSystem(structure.topology, app.CutoffPeriodic)"
        )
    else:
        files[POTENTIAL] = potential_bytes(potential, "Use potfit.export.add_to_openmm in Python.")
        imports = "\nimport potfit\n"
        system = (
            "system = openmm.System()\n"
            f'potfit.export.add_to_openmm("{POTENTIAL}", system, structure.topology)'
        )
    files["example.py"] = _EXAMPLE.format(imports=imports, system=system)
    files["example.pdb"] = _pdb_text(frame)
    symbols = [chemical_symbols[number] for number in potential.elements]
    return write_folder(
        out, "openmm", files, potential, source, elements=symbols, tabulated=tabulated
    )


def openmm_frame(atoms: Atoms, cutoff: float) -> Atoms:
    """Repeated until the nearest images are all within `cutoff` (Å), as OpenMM's tables need."""
    heights = atoms.cell.volume / atoms.cell.areas()
    return in_standard_cell(atoms.repeat(np.ceil(2.05 * cutoff / heights).astype(int)), cutoff)


def openmm_results(folder: Path, frames: Sequence[Atoms]) -> list[Results]:
    """What OpenMM gives for frames that are `in_standard_cell`, in double precision."""
    openmm = _import_openmm()
    app, unit = openmm.app, openmm.unit
    tabulated = read_record(folder)["tabulated"]
    if tabulated and not (folder / _FORCE_FIELD).is_file():
        raise PotfitError(f"{folder / _FORCE_FIELD} is missing. Export again.")
    source: Any = (
        app.ForceField(str(folder / _FORCE_FIELD))
        if tabulated
        else as_potential(folder / POTENTIAL)
    )
    results = []
    for frame in frames:
        topology = app.Topology()
        chain = topology.addChain()
        for symbol in frame.symbols:
            topology.addAtom(
                symbol, app.Element.getBySymbol(symbol), topology.addResidue("", chain)
            )
        # A tilt of just half a side must not be rounded to more, which OpenMM refuses.
        cell = ANGSTROM * frame.cell.array * (1 - 1e-14 * np.tri(3, k=-1))
        topology.setPeriodicBoxVectors([openmm.Vec3(*row) for row in cell.tolist()])
        if tabulated:
            system = source.createSystem(topology, app.CutoffPeriodic)
        else:
            add_to_openmm(source, system := openmm.System(), topology)
        platform = openmm.Platform.getPlatform("Reference")
        context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
        context.setPositions(ANGSTROM * frame.positions)
        state = context.getState(energy=True, forces=True)
        energy = state.getPotentialEnergy().value_in_unit_system(unit.md_unit_system)
        forces = state.getForces(asNumpy=True).value_in_unit_system(unit.md_unit_system)
        results.append(Results(energy / ELECTRONVOLT, forces * ANGSTROM / ELECTRONVOLT, None))
    return results


def _pdb_text(atoms: Atoms) -> str:
    """Each atom is a residue of its own, under a name that OpenMM gives no bonds."""
    lines = ["CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} P 1".format(*atoms.cell.cellpar())]
    for index, (symbol, (x, y, z)) in enumerate(zip(atoms.symbols, atoms.positions, strict=True)):
        lines.append(
            f"HETATM{(index + 1) % 100_000:5} {symbol:4} ATM A{(index + 1) % 10_000:4}    "
            f"{x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00{symbol:>12}"
        )
    return "\n".join([*lines, "END", ""])


def _import_openmm() -> Any:
    try:
        import openmm
        import openmm.app
    except ImportError as error:
        raise PotfitError("OpenMM is not installed: pip install openmm") from error
    if not hasattr(openmm, "PythonForce"):
        raise PotfitError("This OpenMM has no PythonForce: pip install --upgrade openmm")
    return openmm
