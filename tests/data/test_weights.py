"""Weights of single labels and of contributing atoms, and atoms that are references."""

import pytest

from potfit import PotfitError, read
from potfit.data.labels import FORCES, LABELS

STRESS, VIRIAL = 'stress="1 1 1 0 0 0"', 'virial="-64 -64 -64 0 0 0"'


def frame(comment):
    return (
        f'2\nLattice="4 0 0 0 4 0 0 0 4" Properties=species:S:1:pos:R:3:forces:R:3 {comment}\n'
        "Cu 0 0 0 1 2 3\nCu 2 1 0 -1 -2 -3\n"
    )


def atom(energy, lattice="12 0 0 0 12 0 0 0 12", more="", symbol="Cu"):
    box = f'Lattice="{lattice}"' if lattice else ""
    return f"1\n{box} energy={energy} {more}\n{symbol} 0 0 0\n"


@pytest.mark.parametrize(
    ("comment", "expected"),
    [
        (
            f"{STRESS} config_energy_weight=2 config_forces_weight=3 config_stress_weight=4",
            (2, 3, 4),
        ),
        (f"{STRESS} config_weight=10 Energy_Weight=0.5", (5, 10, 10)),
        (f"{VIRIAL} config_stress_weight=0 config_virials_weight=7", (1, 1, 7)),
        (f"{VIRIAL} config_stress_weight=3", (1, 1, 1)),
        (f"{STRESS} config_virials_weight=0", (1, 1, 1)),
        (
            f'{STRESS} virial="0 0 0 0 0 0" config_virials_weight=0 config_stress_weight=2',
            (1, 1, 2),
        ),
    ],
)
def test_weights_of_single_labels_survive_conversion(file_of, tmp_path, comment, expected):
    data = read(file_of(frame(f"energy=1 {comment}") + frame(f"energy=1 {STRESS}")))
    data.write(tmp_path / "a.h5")
    data.write(tmp_path / "a.xyz")
    for own in (data, read(tmp_path / "a.h5"), read(tmp_path / "a.xyz")):
        weights = [label.weights(own) for label in LABELS]
        assert tuple(part[0] for part in weights) == expected
        assert [part[-1] for part in weights] == [1, 1, 1]
        assert own.stresses[0, 0] == pytest.approx(1)


def test_a_column_of_weights_for_the_forces(file_of):
    text = (
        frame("forces_weight=2").replace(":R:3 ", ":R:3:force_weight:R:1 ").replace("3\n", "3 4\n")
    )
    assert FORCES.weights(read(file_of(text))).tolist() == [8, 8]


def test_weights_of_zero_and_below(file_of):
    data = read(file_of(frame(f"energy=1 {STRESS} config_stress_weight=0")))
    assert data.label_counts() == {"energy": 1, "forces": 6, "stress": 0}
    with pytest.raises(PotfitError, match=r"line 2: config_forces_weight is -1"):
        read(file_of(frame("config_forces_weight=-1")))


def test_contributing_particles_of_the_c_potfit(file_of):
    start = "#N 4 1\n#C Si\n#X 9 0 0\n#Y 0 9 0\n#Z 0 0 9\n#E -1\n"
    atoms = "#F\n0 1 1 1 1 0 0\n0 3.5 2 1 1 0 0\n0 1.5 2.5 1 1 0 0\n0 8.5 6 6 1 0 0\n"
    box = "#B_O 1 1 0\n#B_A 2 0 0\n#B_B 2 2 0\n#B_C 0 0 2\n"
    for lines, expected in {
        box: [1, 1, 0, 0],
        box + "#B_S 8 6 6 1\n": [1, 1, 0, 1],
        # The second sphere holds only an image of the last atom.
        "#B_S 1 3 1 1\n#B_S 0 6 6 1\n": [0, 0, 1, 0],
    }.items():
        data = read(file_of(start + lines + atoms + start + atoms, "a.config"))
        assert data.atom_weights.tolist() == [*expected, 1, 1, 1, 1]
        assert data.energies.tolist() == [-4, -4]
    with pytest.raises(PotfitError, match="line 8: a box needs the lines"):
        read(file_of(f"{start}#B_O 1 1 0\n{atoms}", "a.config"))


@pytest.mark.parametrize("lattice", ["12 0 0 0 12 0 0 0 12", ""])
def test_an_unmarked_lone_atom_is_a_reference(file_of, tmp_path, lattice):
    files = [file_of(frame("energy=-7"), "bulk.xyz"), file_of(atom(-0.5, lattice), "atom.xyz")]
    data = read(files)
    assert (data.isolated_energies, data.energies.tolist()) == ({29: -0.5}, [-7])
    assert "atom.xyz: 1 frame of one lone atom taken as isolated" in data.summary()
    dropped, kept = (read(files, isolated_atoms=how) for how in ("drop", "keep"))
    assert (len(dropped), dropped.isolated_energies) == (1, {})
    kept.write(tmp_path / "kept.h5")
    assert len(kept) == len(read(tmp_path / "kept.h5")) == 2
    assert read(files[1]).energies.tolist() == [-0.5]


@pytest.mark.parametrize(
    "text",
    [
        atom(-3, "2.5 0 0 0 2.5 0 0 0 2.5"),
        atom(-3, "12 0 0 0 12 0 12 12 2.5"),
        atom(-3, more="charge=1"),
        atom("nan"),
    ],
)
def test_crystals_and_ions_of_one_atom_stay_frames(file_of, text):
    data = read(file_of(frame("energy=-7") + text))
    assert (len(data), data.isolated_energies) == (2, {})


def test_several_lone_atoms_of_one_element(file_of):
    bulk, nearer = frame("energy=-7"), atom(-0.52, "9 0 0 0 9 0 0 0 9")
    assert read(file_of(bulk + nearer + atom(-0.5))).isolated_energies == {29: -0.5}
    with pytest.raises(PotfitError, match=r"frame 1: a lone Cu atom has -0\.52 eV, but .* -1\.5"):
        read(file_of(bulk + nearer + atom(-1.5)))
    marked = read(file_of(bulk + atom(-1.5) + atom(-0.5, more="config_type=IsolatedAtom")))
    assert marked.isolated_energies == {29: -0.5}
