"""What default fits give away from their data, against ASE's effective medium theory and ZBL."""

import dataclasses
import itertools
import warnings

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc100
from ase.calculators.emt import EMT

import potfit
from potfit.data.references import reference_energies
from potfit.graph.batch import Loader
from potfit.train.setup.extent import extent_of, repeats_of
from potfit.train.setup.vacancies import vacancy_frames

pytestmark = pytest.mark.filterwarnings("ignore::potfit.UncertaintyWarning")
COMMON = {"devices": 1, "max_shapes": 1, "verbose": False}
NETWORK = {"channels": 8, "max_degree": 1, "layers": 1, "steps": 150, "cutoff": 4.5}


def labelled(frames):
    for atoms in frames:
        atoms.calc = EMT()
        atoms.get_stress()
    return potfit.read(frames)


def crystals(symbols, count, lattice, rattle, seed=0, repeat=2, cubic=False):
    random, frames = np.random.default_rng(seed), []
    for index in range(count):
        atoms = bulk("Cu", a=lattice * random.uniform(0.98, 1.03), cubic=cubic) * repeat
        atoms.symbols = random.permutation(np.resize(symbols, len(atoms)))
        atoms.rattle(rattle * index / count, rng=random)
        frames.append(atoms)
    return frames


@pytest.fixture(scope="module")
def copper():
    return labelled(crystals(["Cu"], 40, 3.6, 0.15))


@pytest.fixture(scope="module")
def fits(copper):
    models = {
        "network": NETWORK,
        "ace": {"model": "ace", "basis_size": 40},
        "eam": {"model": "eam", "steps": 30},
        "pair": {"model": "pair"},
        "pair+local": NETWORK | {"model": "pair+local", "steps": 40},
    }
    valid = labelled(crystals(["Cu"], 10, 3.6, 0.15, seed=1))
    return {name: potfit.fit(copper, valid, **own, **COMMON) for name, own in models.items()}


def energies(potential, frames):
    calculator = potfit.Calculator(potential)
    return np.array([calculator.get_potential_energy(atoms) for atoms in frames])


def dimer_curve(potential, pair, distances):
    frames = [Atoms(pair, [(0, 0, 0), (distance, 0, 0)]) for distance in (*distances, 20.0)]
    *near, apart = energies(potential, frames)
    return np.array(near) - apart


def zbl(first, second, distances):
    scaled = distances * (first**0.23 + second**0.23) / 0.46850
    terms = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))
    return 14.3996 * first * second / distances * sum(c * np.exp(-d * scaled) for c, d in terms)


def shortest_distance(data):
    return Loader(data, data.elements, 4.0, [0] * len(data.elements), "float64").edges.lengths.min()


@pytest.mark.parametrize("model", ["network", "ace", "eam", "pair+local"])
def test_atoms_are_bound_although_the_data_have_no_lone_one(fits, model):
    potential = fits[model].potential
    lone, *stretched = energies(
        potential, [Atoms("Cu"), *(bulk("Cu", a=a) for a in np.linspace(3.6, 7.3, 38))]
    )
    cohesion = EMT().get_potential_energy(Atoms("Cu")) - EMT().get_potential_energy(bulk("Cu"))
    assert lone - stretched[0] == pytest.approx(cohesion, rel=0.15)
    assert stretched[-1] == pytest.approx(lone, abs=1e-5)
    # On the way there is neither a step nor a well.
    assert np.diff(stretched).max() < 0.25 * cohesion
    assert (np.maximum.accumulate(stretched) - stretched).max() < 0.05 * cohesion
    assert dimer_curve(potential, (29, 29), np.linspace(1, 5, 41)).min() > -2 * cohesion
    assert "estimates" in potential.metadata["caveats"][0]


@pytest.mark.parametrize("model", ["network", "ace", "eam", "pair", "pair+local"])
def test_the_core_only_rises_inside_the_data_and_becomes_zbl(fits, copper, model):
    distances = np.linspace(0.3, shortest_distance(copper) - 0.01, 60)
    curve, core = dimer_curve(fits[model].potential, (29, 29), distances), zbl(29, 29, distances)
    assert (np.diff(curve) < 0).all()
    np.testing.assert_allclose(curve[core > 80], core[core > 80], rtol=0.25)


def test_eam_is_no_worse_than_its_pair_model_after_a_few_steps(fits):
    eam, pair = (fits[name].errors["valid"]["forces"].mae for name in ("eam", "pair"))
    assert fits["eam"].history[0]["valid_forces_mae"] == pytest.approx(pair, rel=1e-2)
    assert eam <= 1.001 * pair


def test_surfaces_are_drawn_more_often_than_the_bulk_without_any_label_of_their_kind():
    slabs = [fcc100("Cu", (1, 1, 5), a=3.6, vacuum=6.0, periodic=True)]
    data = labelled([*crystals(["Cu"], 200, 3.6, 0.1), *slabs])
    loader = Loader(data, data.elements, 5.0, [0.0], "float32")
    repeats = repeats_of(loader, extent_of(loader).coordination, 16)
    assert repeats[-1] >= 8
    assert repeats[:-1].mean() < 1.6


def test_made_up_vacancies_have_about_the_right_energy_and_give_way_to_real_ones():
    frames = crystals(["Cu"], 35, 3.6, 0.2, cubic=True)
    slabs = [fcc100("Cu", (1, 1, layers), a=3.6, vacuum=6.0, periodic=True) for layers in (5, 6)]
    (made_up,) = vacancy_frames(labelled(frames + slabs), 5.0, 4)
    assert made_up.atom_counts.tolist() == [255, 31, 31, 31]
    true = labelled([Atoms(atoms) for atoms in made_up.to_atoms()])
    # The vacancy's energy is 1.2 eV.
    np.testing.assert_allclose(made_up.energies, true.energies, atol=0.25)
    assert np.abs(made_up.forces - true.forces).mean() < 0.03
    assert not vacancy_frames(labelled([*frames, frames[0][1:]]), 5.0, 4)


def test_ace_carries_hot_metals_and_cold_binaries_over_to_a_hot_ternary():
    metals = {"Pd": 3.88, "Ag": 4.06, "Au": 4.06}
    frames = [frame for name, a in metals.items() for frame in crystals([name], 15, a, 0.15)]
    for pair in itertools.combinations(metals, 2):
        for symbols in (pair, pair + pair[:1] * 2, pair + pair[1:] * 2):
            frames += crystals(symbols, 4, np.mean([metals[name] for name in symbols]), 0.0)
    result = potfit.fit(labelled(frames), model="ace", basis_size=250, **COMMON)
    ternary = labelled(crystals(list(metals), 6, 4.0, 0.12, seed=1, repeat=3))
    errors = potfit.evaluate(result.potential, ternary)
    assert errors["energy_per_atom"].mae < 0.04
    # Elements that share nothing give errors that are larger than the forces.
    assert errors["forces"].mae < 0.4 * np.abs(ternary.forces).mean()


@pytest.mark.parametrize(
    "atoms", [{1: -13.6, 6: -1029.0, 8: -2042.0}, {1: -1.1, 6: -1.3, 8: -1.9}], ids=["all", "vasp"]
)
def test_one_formula_gives_each_element_a_sensible_energy(atoms):
    molecule = Atoms("C5H8O2", np.arange(45.0).reshape(15, 3))
    total = sum(atoms[number] for number in molecule.numbers) - 62.0
    data = dataclasses.replace(potfit.read([molecule]), energies=[total])
    found = reference_energies(data).energies
    assert sum(found[number] for number in molecule.numbers) == pytest.approx(total, abs=1e-8)
    assert all(0 < atoms[number] - found[number] < 20 for number in atoms)


def test_the_energy_of_a_formula_that_the_data_leave_open_comes_with_a_warning(tmp_path):
    alloy = labelled(crystals(["Cu", "Au"], 12, 3.85, 0.1))
    potfit.fit(alloy, model="pair", **COMMON).potential.save(tmp_path / "potential.h5")
    calculator = potfit.Calculator(tmp_path, max_uncertainty=1e9)
    with warnings.catch_warnings():
        warnings.simplefilter("error", potfit.UncertaintyWarning)
        calculator.get_potential_energy(alloy[3].to_atoms()[0] * (1, 1, 2))
    other = crystals(["Cu", "Cu", "Cu", "Au"], 1, 3.75, 0.0)
    with pytest.warns(potfit.UncertaintyWarning, match="do not determine the energy of Cu6Au2"):
        calculator.get_potential_energy(other[0])
    assert "Cu6Au2" in potfit.evaluate(tmp_path, labelled(other)).notes[0]


def test_fine_tuning_to_another_zero_stops_unless_it_can_move_every_element(copper):
    gold = labelled(crystals(["Au"], 12, 4.06, 0.1))
    start = potfit.fit([copper, gold], model="pair", **COMMON).potential
    shifted = dataclasses.replace(copper, energies=copper.energies - 5.0 * copper.atom_counts)
    with pytest.raises(potfit.PotfitError, match=r"another zero\. The new data have no Au"):
        potfit.fit(shifted, start_from=start, **COMMON)
    tuned = potfit.fit(shifted, start_from=start, reference_energies={"Au": -7.0}, **COMMON)
    assert tuned.potential.reference_energies[79] == -7.0
    same = potfit.fit(copper, start_from=start, **COMMON).potential
    assert same.reference_energies[79] == start.reference_energies[79]


@pytest.mark.parametrize("members", [1, 2])
def test_a_network_warns_where_it_has_given_way_to_plain_bonds(fits, copper, members):
    potential = fits["network"].potential
    if members > 1:
        potential = potfit.fit(copper, ensemble=members, **NETWORK, **COMMON).potential
    potential = potfit.calibrate(potential, copper[::2], copper[1::2])
    with pytest.warns(potfit.UncertaintyWarning, match="above the potential's limit"):
        dimer_curve(potential, (29, 29), [2.4])


def test_two_atoms_of_a_dilute_metal_may_come_as_close_as_neighbors():
    frames = crystals(["Cu"], 3, 3.6, 0.1, repeat=3)
    for atoms in frames:
        atoms.numbers[[0, atoms.get_distances(0, range(27), mic=True).argmax()]] = 28
    data = potfit.read(frames)
    extent = extent_of(Loader(data, data.elements, 5.0, [0.0, 0.0], "float32"))
    assert extent.core.ranges[0][0] < 0.9 * 3.6 / 2**0.5
