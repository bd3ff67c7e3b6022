import runpy

import numpy as np
import pytest
from ase import Atoms, units

import potfit
from potfit.export import add_to_openmm, to_openmm
from potfit.models import LennardJones
from tests.export.potentials import crystal, in_ase, need_module, potential_of
from tests.structures import cluster, untrained

KILOJOULES = units.kJ / units.mol


@pytest.fixture(scope="module")
def openmm():
    need_module("openmm.app")
    return need_module("openmm")


def topology_of(openmm, atoms):
    topology = openmm.app.Topology()
    chain = topology.addChain()
    for symbol in atoms.symbols:
        element = openmm.app.Element.getBySymbol(symbol)
        topology.addAtom(symbol, element, topology.addResidue("ATM", chain))
    if atoms.pbc.any():
        topology.setPeriodicBoxVectors([openmm.Vec3(*row) for row in atoms.cell.array / 10])
    return topology


def start(openmm, system, atoms):
    integrator = openmm.LangevinMiddleIntegrator(300, 10, 0.0002)
    integrator.setRandomNumberSeed(1)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatform("Reference"))
    context.setPositions(atoms.positions / 10)
    return context


def check(context, name, atoms):
    """Compares with ASE where the context is now, and gives the structure."""
    state = context.getState(energy=True, forces=True, positions=True)
    atoms = atoms.copy()
    atoms.positions = 10 * state.getPositions(asNumpy=True)._value
    atoms.cell = 10 * state.getPeriodicBoxVectors(asNumpy=True)._value
    expected = in_ase(name, atoms)
    energy = state.getPotentialEnergy()._value * KILOJOULES
    # ASE's units are those of 2014.
    assert energy == pytest.approx(expected["energy"], rel=1e-7)
    forces = state.getForces(asNumpy=True)._value * KILOJOULES / 10
    np.testing.assert_allclose(forces, expected["forces"], atol=1e-4, rtol=0)
    return atoms


def test_a_network_runs_under_a_barostat_after_a_trip_through_xml(openmm):
    atoms, system = crystal((4, 1, 1)), openmm.System()
    add_to_openmm(potential_of("equivariant"), system, topology_of(openmm, atoms))
    barostat = openmm.MonteCarloBarostat(1, 300, 1)
    barostat.setRandomNumberSeed(1)
    system.addForce(barostat)
    system = openmm.XmlSerializer.deserialize(openmm.XmlSerializer.serialize(system))
    context = start(openmm, system, atoms)
    check(context, "equivariant", atoms)
    context.getIntegrator().step(20)
    assert abs(check(context, "equivariant", atoms).cell.volume - atoms.cell.volume) > 1e-3


def test_a_molecule_is_not_periodic(openmm):
    atoms, system = cluster(), openmm.System()
    # Its last atom lies beside the first in OpenMM's default box.
    atoms.positions[-1] = atoms.positions[0] + [19, 0, 0]
    add_to_openmm(potential_of("pair"), system, topology_of(openmm, atoms))
    check(start(openmm, system, atoms), "pair", atoms)


@pytest.mark.parametrize("name", ["pair", "lennard_jones", "morse"])
def test_the_force_field_of_a_pair_model_sets_its_own_cutoff(name, openmm, tmp_path):
    atoms = crystal((4, 3, 3))
    force_field = openmm.app.ForceField(
        str(to_openmm(potential_of(name), tmp_path) / "forcefield.xml")
    )
    system = force_field.createSystem(topology_of(openmm, atoms), openmm.app.CutoffPeriodic, 0.2)
    assert not any(isinstance(force, openmm.PythonForce) for force in system.getForces())
    check(start(openmm, system, atoms), name, atoms)


def test_the_examples_run_and_verify(openmm, tmp_path, monkeypatch, capsys):
    argon = untrained(LennardJones((18,), 6.0, epsilon=0.01, sigma=3.3), references={18: -570.0})
    for name, potential in {"argon": argon, "eam": potential_of("eam")}.items():
        monkeypatch.chdir(to_openmm(potential, tmp_path / name))
        assert list(potfit.export.verify(potential, ".").differences) == ["energy", "forces"]
        runpy.run_path("example.py")
        step, energy, temperature = map(float, capsys.readouterr().out.split()[-1].split(","))
        assert step == 100 and energy < 0 < temperature


def test_a_topology_that_does_not_fit_is_refused(openmm):
    potential, system = potential_of("pair"), openmm.System()
    with pytest.raises(potfit.PotfitError, match="Atom 1 is Cu"):
        add_to_openmm(potential, system, topology_of(openmm, Atoms("CCu")))
    system.addParticle(12)
    with pytest.raises(potfit.PotfitError, match="topology has 2 atoms"):
        add_to_openmm(potential, system, topology_of(openmm, Atoms("CO")))
    assert not system.getNumForces()
