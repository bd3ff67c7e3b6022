"""Spellings, keys and conventions of extended XYZ."""

import bz2
import gzip
import lzma

import numpy as np
import pydantic
import pytest
from numpy.testing import assert_allclose

from potfit import PotfitError, read
from potfit.data import ReadOptions

BOX = 'Lattice="4 0 0 0 5 0 0 0 5" '
HARTREE, BOHR, KCAL, GPA = 27.211386, 0.52917721, 0.04336410, 1 / 160.21766


def frame(comment, columns="", extra=("", "")):
    return (
        f"2\n{comment} Properties=species:S:1:pos:R:3{columns}\n"
        f"Cu 0 0 0 {extra[0]}\nAu 2 1 0 {extra[1]}\n"
    )


def labelled(comment, key="forces"):
    return frame(comment, f":{key}:R:3", ("1 2 3", "-1 -2 -3"))


@pytest.mark.parametrize(
    ("energy", "forces", "virial"),
    [
        ("energy", "force", "virial"),
        ("Energy", "Forces", "Virial"),
        ("REF_energy", "REF_forces", "REF_virials"),
        ("energy_xtb", "forces_xtb", "virial_xtb"),
        ("dft_energy", "DFT_force", "virial"),
        ("total_energy", "forces", "virial"),
        ("dft_energy", "forces", "virial"),
    ],
)
def test_keys_of_other_writers(file_of, energy, forces, virial):
    comment = f'{BOX}{energy}=-2 homo_energy=-9 {virial}="-1 0 0 0 -2 0 0 0 -3"'
    data = read(file_of(labelled(comment, forces)))
    assert (data.energies[0], data.forces[0].tolist()) == (-2, [1, 2, 3])
    assert_allclose(data.stresses[0], [0.01, 0.02, 0.03, 0, 0, 0])
    assert f"'{energy}'" in data.summary()


def test_the_free_energy_belongs_to_the_forces(file_of):
    data = read(file_of(labelled("energy=-2.0 free_energy=-2.1") + labelled("energy=-3.0")))
    assert data.energies.tolist() == [-2.1, -3.0]
    assert data.frame_fields["unused_energy"].tolist() == [-2.0, None]
    edited = file_of(labelled("energy=-2.0 free_energy=-2000.1"))
    with pytest.raises(PotfitError, match="--energy-key"):
        read(edited)
    assert read(edited, energy_key="energy").energies.tolist() == [-2.0]


def test_a_named_key_takes_the_rest_of_its_set(inputs):
    data = read(inputs / "two_label_sets.xyz", energy_key="scan_energy")
    assert data.forces[0].tolist() == [0.2, 0.1, 0.3]
    data = read(inputs / "two_label_sets.xyz", labels="pbe", energy_key="none")
    assert data.label_counts() == {"energy": 0, "forces": 6, "stress": 0}
    with pytest.raises(PotfitError, match="Did you mean 'scan_energy'"):
        read(inputs / "two_label_sets.xyz", energy_key="scan_enrgy")


def test_frames_with_different_sets_are_not_mixed_unasked(file_of):
    path = file_of(labelled("energy=-1") + labelled("REF_energy=-2", "REF_forces"))
    with pytest.raises(PotfitError, match="2 sets"):
        read(path)
    assert read(path, labels="REF,plain").energies.tolist() == [-1, -2]


def test_units_and_signs(file_of):
    path = file_of(labelled(f'{BOX}energy=-2 stress="1 2 3 4 5 6"'))
    atomic = read(path, energy_unit="Ha", length_unit="bohr")
    assert_allclose(atomic.energies, [-2 * HARTREE], rtol=1e-6)
    assert_allclose(
        [atomic.positions[1, 0], atomic.cells[0, 0, 0]], [2 * BOHR, 4 * BOHR], rtol=1e-6
    )
    assert_allclose(atomic.forces[0, 0], HARTREE / BOHR, rtol=1e-6)
    assert_allclose(atomic.stresses[0, 0], HARTREE / BOHR**3, rtol=1e-6)

    vasp = read(
        path,
        force_unit="kcal/mol/Å",
        force_sign="gradient",
        stress_unit="kbar",
        stress_sign="compression",
        stress_order="xx,yy,zz,xy,yz,zx",
        energy_shift="Cu:1,Au:10",
    )
    assert vasp.energies.tolist() == [9]
    assert_allclose(vasp.forces[0, 0], -KCAL, rtol=1e-6)
    assert_allclose(vasp.stresses[0], -0.1 * GPA * np.array([1, 2, 3, 5, 6, 4]), rtol=1e-6)


def test_labels_under_unknown_keys_are_pointed_out(file_of):
    path = file_of(labelled("E=-1.5", "frc"))
    assert "no energy found; if it is one of E, set" in read(path).summary()
    assert "no forces found; if it is one of frc, set" in read(path).summary()
    data = read(path, energy_key="E", forces_key="frc")
    assert (data.energies[0], data.forces[0, 2]) == (-1.5, 3)


def test_skipped_frames(inputs):
    data = read(inputs / "missing_labels.xyz", skip_frames="0,2-3")
    assert [data.place(0)[-7:], len(data)] == ["frame 1", 1]
    assert len(read(inputs / "same_position.xyz", skip_frames=0)) == 0


def test_gradients_are_negated(file_of):
    assert read(file_of(labelled("energy=1", "gradients"))).forces[0].tolist() == [-1, -2, -3]


@pytest.mark.parametrize(
    "box", ['pbc="F F F" ', BOX + 'pbc="F F F" ', 'Lattice="4 0 0 0 5 0 0 0 0" pbc="T T F" ']
)
def test_stress_without_a_volume_is_left_out(file_of, box):
    data = read(file_of(labelled(f'{box}energy=1 stress="1 2 3 4 5 6"')))
    assert data.label_counts()["stress"] == 0
    assert "stress of 1 frame without a volume or a periodic axis is left out" in data.summary()


def test_labels_of_zero_weight_are_missing(file_of):
    comment = f'{BOX}energy=0 config_energy_weight=0 stress="0 0 0 0 0 0" config_stress_weight=0.0'
    assert read(file_of(labelled(comment))).label_counts() == {
        "energy": 0,
        "forces": 6,
        "stress": 0,
    }


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: bz2.compress(text.encode()),
        lambda text: lzma.compress(text.encode()),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: ("\n# exported\n" + text).encode(),
        lambda text: text.replace("-", "−").encode(),
        lambda text: text.replace(
            '"4.0 0.0 0.0 0.0 5.0 0.0 0.0 0.0 5.0"', "[[4, 0, 0], [0, 5, 0], [0, 0, 5]]"
        ).encode(),
    ],
)
def test_content_is_recognised_however_it_is_saved(inputs, file_of, encode):
    original = inputs / "atom_weights.xyz"
    data = read(file_of(encode(original.read_text("utf-8")), "no_suffix"))
    assert data.fingerprint() == read(original).fingerprint()
    assert data.frame_fields["config_type"][0] == "<b>défaut</b> & =1+1"


def test_plain_xyz_and_type_numbers(file_of):
    path = file_of("2\nmade by hand\n1 0 0 0\n2 1 0 0\n")
    with pytest.raises(PotfitError, match="--elements 1:SYMBOL,2:SYMBOL"):
        read(path)
    data = read(path, elements=["O", "H"], cell="9,9,9")
    assert (data.numbers.tolist(), data.pbc.all()) == ([8, 1], True)
    assert data.frame_fields["comment"][0] == "made by hand"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1000000000\n\nH 0 0 0\n", "line 1: the header claims 1,000,000,000 atoms"),
        ("", "empty"),
        (labelled("energy=1").replace("2\n", "1\n", 1), "frame 1, line 4: expected the number"),
        (labelled("energy=1").replace("2\n", "3\n", 1) * 2, "frame 1, line 6"),
        (labelled("energy=1").replace("-2 -3", "-2 -3 4"), "line 4: expected an atom with 7"),
        (labelled("energy=1").replace("-2 -3", "-2 -0,3"), "line 4: .* decimal comma"),
        (labelled("energy=1").replace("-2 -3", "-2 ******"), "line 4: .* no room"),
        (labelled("energy=-7,25"), "line 2: .* decimal comma"),
        (labelled("energy=-1 234.5"), "belongs to no key"),
        (labelled("energy=1 energy=2"), "twice"),
        (labelled("energy=T"), "must be a number"),
        (labelled('energy=1 note="open'), "never closed"),
        (labelled(f'{BOX}stress="1 2 3 4 5 6 7 8 9"'), "not form a symmetric matrix"),
        (labelled("energy=1").replace("Au", "Xx"), "line 4: .* Xx"),
        (labelled("energy=1").replace(":R:3\n", ":R\n"), "malformed"),
    ],
)
def test_faults_are_named(file_of, text, message):
    with pytest.raises(PotfitError, match=message):
        read(file_of(text))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"energy_units": "eV"}, "Did you mean 'energy_unit'"),
        ({"energy_unit": "Hartre"}, "Did you mean 'Hartree'"),
        ({"force_unit": "eV"}, "energy/length"),
        ({"stress_order": "xx,yy"}, "six components"),
        ({"stress_sign": -1}, "'tension' or 'compression'"),
        ({"format": "extxzy"}, "Did you mean 'extxyz'"),
        ({"skip_frames": "7"}, "the last frame is 1"),
        ({"weight": -1}, "zero or more"),
    ],
)
def test_mistyped_options(inputs, options, message):
    with pytest.raises(PotfitError, match=message):
        read(inputs / "clean.xyz", **options)


def test_options_fit_into_pydantic_settings():
    adapter = pydantic.TypeAdapter(ReadOptions)
    options = adapter.validate_python({"elements": {1: "O"}, "pbc": [True, True, False]})
    assert adapter.validate_json(adapter.dump_json(options)).type_map == {"1": "O"}
    with pytest.raises(pydantic.ValidationError):
        adapter.validate_python({"energy_units": "eV"})


def test_units_that_the_comment_line_names(file_of, tmp_path):
    def frame(units):
        return f"1\nProperties=species:S:1:pos:R:3:forces:R:3 energy=2 {units}\nH 0 0 0.2 3 0 0\n"

    path = file_of(2 * frame("energy_unit=meV Length_Units=nm"))
    data = read(path)
    assert (data.energies[1], data.positions[1, 2]) == pytest.approx((0.002, 2))
    assert data.forces[1, 0] == pytest.approx(0.0003)
    assert read(path, energy_unit="eV").energies.tolist() == [2, 2]
    data.write(tmp_path / "converted.xyz")
    assert read(tmp_path / "converted.xyz").fingerprint() == data.fingerprint()
    with pytest.raises(PotfitError, match="frame 1, line 5: energy_unit is eV here, but meV"):
        read(file_of(frame("energy_unit=meV") + frame("energy_unit=eV")))
