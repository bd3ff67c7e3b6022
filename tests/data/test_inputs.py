"""The right result for each file in tests/inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from potfit import PotfitError, read
from potfit.data.references import reference_energies
from potfit.neighbors.search import neighbor_pairs


def test_clean(inputs):
    data = read(inputs / "clean.xyz")
    assert data.energies.tolist() == [-7.25, -7.5]
    assert data.offsets.tolist() == [0, 2, 4]
    assert data.numbers.tolist() == [29] * 4
    assert data.positions[3].tolist() == [1.9, 1.8, 0]
    assert data.forces[3].tolist() == [-0.1, -0.2, -0.3]
    assert_array_equal(data.cells[1], np.diag([4, 5, 5]))
    assert data.pbc.all()


@pytest.mark.parametrize("name", ["windows.xyz", "typed_by_hand.xyz"])
def test_ordinary_spellings_read_like_clean(inputs, name):
    assert read(inputs / name).fingerprint() == read(inputs / "clean.xyz").fingerprint()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("decimal_comma.xyz", ["decimal comma", "line 2"]),
        ("cut_short.xyz", ["frame 1", "line 8", "keep_whole_frames", "--keep-whole-frames"]),
        ("stress_and_virial_disagree.xyz", ["'stress'", "'virial'", "signs", "disagree"]),
        ("two_label_sets.xyz", ["pbe_*", "scan_*", "--labels pbe"]),
        ("same_position.xyz", ["frame 0", "atoms 0 and 1", "through the periodic boundary"]),
    ],
)
def test_errors_name_the_place_and_the_mend(inputs, name, words):
    with pytest.raises(PotfitError) as caught:
        read(inputs / name)
    for word in [name, *words]:
        assert word in str(caught.value)


def test_the_mends_work(inputs):
    whole = read(inputs / "cut_short.xyz", keep_whole_frames=True)
    assert whole.energies.tolist() == [-7.25]
    assert "cut off inside frame 1" in whole.summary()
    scan = read(inputs / "two_label_sets.xyz", labels="scan")
    assert (scan.energies[0], scan.forces[0].tolist()) == (-21.5, [0.2, 0.1, 0.3])
    both = inputs / "stress_and_virial_disagree.xyz"
    assert_allclose(read(both, stress_key="stress").stresses[0, 0], 0.01)
    assert_allclose(read(both, virial_key="virial").stresses[0, 0], -0.01)


def test_fixed_atom_keeps_its_force(inputs):
    data = read(inputs / "fixed_atom.xyz")
    assert data.forces[0].tolist() == [0.1, 0.2, 0.3]
    assert data.to_atoms()[0].get_forces()[0].tolist() == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("spelling", ["IsolatedAtom", "isolated_atom"])
def test_isolated_atom(inputs, file_of, spelling):
    text = (inputs / "isolated_atom.xyz").read_text().replace("IsolatedAtom", spelling)
    data = read(file_of(text))
    assert len(data) == 1
    assert reference_energies(data).energies == {29: -0.5}
    assert data.place(0).endswith("frames.xyz, frame 1")


def test_missing_labels(inputs):
    data = read(inputs / "missing_labels.xyz")
    assert data.label_counts() == {"energy": 2, "forces": 15, "stress": 1}
    assert [sorted(atoms.calc.results) for atoms in data.to_atoms()] == [
        ["energy", "forces", "stress"],
        ["forces"],
        ["energy"],
        ["forces"],
    ]


def test_virial(inputs):
    assert_allclose(read(inputs / "virial.xyz").stresses, [[0.01, 0.02, 0.03, 0.04, 0.05, 0.06]])


@pytest.mark.parametrize(
    ("name", "pairs"),
    [("slab.xyz", 24), ("molecule_in_small_box.xyz", 2), ("unwrapped_skewed.xyz", 18)],
)
def test_pair_counts(inputs, name, pairs):
    data = read(inputs / name)
    assert len(neighbor_pairs(data.positions, data.cells[0], data.pbc[0], 4.0)[0]) == pairs


def test_all_electron_energies_keep_their_difference(inputs):
    energies = read(inputs / "all_electron.xyz").energies
    assert energies[0] - energies[1] == pytest.approx(1e-3, abs=1e-9)


def test_weights_and_group_name(inputs):
    data = read(inputs / "atom_weights.xyz")
    assert (data.frame_weights.tolist(), data.atom_weights.tolist()) == ([2], [10, 0])
    assert data.frame_fields["config_type"][0] == "<b>défaut</b> & =1+1"
