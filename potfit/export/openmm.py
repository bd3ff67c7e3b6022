"""A potential in OpenMM: as a force that calls potfit, or as OpenMM's own tabulated terms."""

import itertools
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, chemical_symbols

from potfit.exceptions import PotfitError
from potfit.export.folder import POTENTIAL, Results, potential_bytes, read_record, write_folder
from potfit.export.frames import in_standard_cell, trial_frames
from potfit.export.state import Spin, for_export, state_facts
from potfit.graph.edges import species_of
from potfit.inference.calculator import Calculator
from potfit.inference.pairs import CLOSEST, pair_function
from potfit.models.beads.model import refuse_beads
from potfit.models.description import describe, has_custom_part
from potfit.models.sum import plain_terms
from potfit.potential import Potential, PotentialLike, as_potential, load
from potfit.support.destinations import PathLike
from potfit.support.validation import Finite, validated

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
# In OpenMM's units, nm and kJ/mol. The second is exact in the SI.
ANGSTROM, ELECTRONVOLT = 0.1, 1.602176634e-19 * 6.02214076e23 / 1000

_POINTS = 8192
_ENERGY = "potfit_energies(r, potfit_rows(species1, species2))"
# The format has no tag for a cutoff, nor for an energy of single atoms.
_SCRIPT = """
import openmm

references = openmm.CustomExternalForce("reference")
references.addPerParticleParameter("reference")
for force in sys.getForces():
    if isinstance(force, openmm.CustomNonbondedForce) and force.getEnergyFunction() == {energy!r}:
        force.setCutoffDistance({cutoff!r})
        for atom in range(force.getNumParticles()):
            species = round(force.getParticleParameters(atom)[0])
            references.addParticle(atom, [{references!r}[species]])
sys.addForce(references)
"""


@validated
def add_to_openmm(
    potential: PotentialLike,
    system: Any,
    topology: Any,
    *,
    charge: Finite | None = None,
    spin: Spin | None = None,
) -> Any:
    """Add the potential to an OpenMM system, as a `PythonForce` that is returned.

    >>> import openmm.app
    >>> system, topology = openmm.System(), openmm.app.Topology()
    >>> residue = topology.addResidue("AR", topology.addChain())
    >>> pair = [topology.addAtom("Ar", openmm.app.element.argon, residue) for _ in range(2)]
    >>> force = potfit.export.add_to_openmm("run", system, topology)
    >>> system.getNumParticles()
    2

    Args:
        potential: A potential, or the path of its file.
        system: An `openmm.System`. An empty one gets the topology's atoms and box.
        topology: An `openmm.app.Topology`, for the elements. With a box, the force is periodic.
        charge, spin: The total charge and the multiplicity, if the potential knows several.
    """
    openmm = _import_openmm()
    potential, atoms = for_export(potential, charge, spin), list(topology.atoms())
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


@validated
def to_openmm(
    potential: PotentialLike,
    out: PathLike,
    *,
    charge: Finite | None = None,
    spin: Spin | None = None,
) -> Path:
    """Write a folder for OpenMM with an example run, and return it.

    A pair model becomes `forcefield.xml`, which needs no potfit. Any other is copied, for
    `add_to_openmm`.

    >>> folder = potfit.export.to_openmm("run", "for_openmm")
    >>> (folder / "forcefield.xml").exists()
    True
    """
    source, potential = potential, for_export(potential, charge, spin)
    refuse_beads(potential.model, "The route to OpenMM", "It runs in LAMMPS, ASE and jax-md.")
    terms = plain_terms(potential.model, potential.params)
    tabulated = potential.abilities.only_pairs and not potential.dispersion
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
        out,
        "openmm",
        files,
        potential,
        source,
        elements=symbols,
        tabulated=tabulated,
        **state_facts(potential, True),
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


def force_field_text(
    terms: Sequence[tuple[Any, Any]], reference_energies: Mapping[int, float]
) -> str:
    """XML for `openmm.app.ForceField`, for topologies in which each atom is a residue.

    Args:
        terms: `Pairwise` models with their parameters, which are added.
        reference_energies: Atomic number -> eV, in the order of their elements.
    """
    cutoff, count = max(model.cutoff for model, _ in terms), len(reference_energies)
    function, distances = pair_function(terms), np.linspace(0, cutoff, _POINTS)
    rows, tables = np.zeros((count, count), int), list[np.ndarray]()
    for own, other in itertools.combinations_with_replacement(range(count), 2):
        rows[own, other] = rows[other, own] = len(tables)
        energies, forces = function(own, other, np.maximum(distances, CLOSEST))
        # OpenMM takes a function for zero outside its table, so the core goes on in a line.
        tables.append(ELECTRONVOLT * (energies + forces * np.maximum(CLOSEST - distances, 0)))
    # A table in two dimensions needs two rows. At a whole row, it is that row's spline.
    if count == 1:
        tables *= 2

    root = ElementTree.Element("ForceField")
    types, residues = _add(root, "AtomTypes"), _add(root, "Residues")
    force = _add(root, "CustomNonbondedForce", energy=_ENERGY, bondCutoff=0)
    _add(force, "PerParticleParameter", name="species")
    for species, number in enumerate(reference_energies):
        symbol = chemical_symbols[number]
        name, mass = f"potfit-{symbol}", atomic_masses[number]
        _add(types, "Type", name=name, element=symbol, mass=mass, **{"class": name})
        _add(_add(residues, "Residue", name=name), "Atom", name=symbol, type=name)
        _add(force, "Atom", type=name, species=species)
    _add(
        force, "Function", name="potfit_rows", type="Discrete2D", xsize=count, ysize=count
    ).text = " ".join(map(str, rows.ravel()))
    limits = {"xmin": 0, "xmax": ANGSTROM * cutoff, "ymin": 0, "ymax": len(tables) - 1}
    sizes = {"xsize": _POINTS, "ysize": len(tables)}
    _add(
        force, "Function", name="potfit_energies", type="Continuous2D", **sizes, **limits
    ).text = "\n".join(f"{energy:.14g}" for energy in np.concatenate(tables).tolist())
    references = [ELECTRONVOLT * energy for energy in reference_energies.values()]
    _add(root, "Script").text = _SCRIPT.format(
        energy=_ENERGY, cutoff=ANGSTROM * cutoff, references=references
    )
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _add(parent: ElementTree.Element, tag: str, **attributes: Any) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {name: str(v) for name, v in attributes.items()})
