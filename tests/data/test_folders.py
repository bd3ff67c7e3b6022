"""Folders of many jobs, links, archives, thinning, and the limits on what is opened."""

import gzip
import io
import re
import shutil
import tarfile
import zipfile

import ase.io
import numpy as np
import pytest
from ase.build import bulk

from potfit import PotfitError, read
from potfit.support import limits


def hydrogen(energy):
    return f"2\nenergy={energy}\nH 0 0 0\nH 1 0 0\n"


@pytest.fixture
def codes(inputs):
    return inputs / "codes"


def test_failed_jobs_are_counted_and_named(codes, tmp_path, file_of):
    shutil.copytree(codes / "vasp_one_killed", tmp_path, dirs_exist_ok=True)
    file_of("", "job4/OUTCAR")
    file_of((codes / "pw_not_converged.out").read_text()[:900], "job5/pw.out")
    file_of((codes / "cp2k_energy_in_ev.log").read_text()[:900], "job6/cu.log")
    file_of((codes / "gaussian_standard_orientation.log").read_text()[:900], "job7/a.log")
    file_of((codes / "castep.md").read_text()[:900], "job8/a.md")
    # The last is what a shell makes of a glob.
    for source in (tmp_path, f"{tmp_path}/*/*", sorted(tmp_path.glob("*/*"))):
        data = read(source)
        assert data.energies.tolist() == [-7.25, -7.5]
        assert "without 6 failed jobs" in data.summary()
        assert all(f"job{job}" in data.summary() for job in (2, 4, 5, 6, 7, 8))


def test_a_failed_job_is_an_error_without_other_jobs(codes, file_of):
    killed = codes / "vasp_one_killed/job2/vasprun.xml"
    for source in (killed, killed.parent, [killed, file_of(hydrogen(1))]):
        with pytest.raises(PotfitError, match=r"job2.*cut off"):
            read(source)


def test_other_damage_still_stops_a_folder(codes, tmp_path):
    shutil.copytree(codes / "vasp_one_unconverged", tmp_path, dirs_exist_ok=True)
    path = tmp_path / "job3/OUTCAR"
    path.write_text(path.read_text().replace("0.200000", "0.2x0000"))
    with pytest.raises(PotfitError, match=r"job3.OUTCAR, frame 0, line \d+"):
        read(tmp_path)


def test_each_step_is_read_once(codes, public_data, tmp_path):
    assert len(read(sorted((codes / "vasp_twins").iterdir()))) == 2
    assert len(read(sorted((codes / "cp2k_angles").glob("*.xyz")))) == 2
    assert len(read([codes / "vasp_twins", codes / "ML_AB"])) == 2
    real = public_data / "formats/vasp"
    both = read([real / "OUTCAR.h2o.md", real / "vasprun.h2o.md.xml"])
    assert len(both) == 3
    both.write(tmp_path / "copy.xyz")
    assert len(read([real / "OUTCAR.h2o.md", tmp_path / "copy.xyz"])) == 3
    no_stress = f"{tmp_path}/copy.xyz::stress_key=none"
    assert read([real / "OUTCAR.h2o.md", no_stress]).label_counts()["stress"] == 3
    # The same energy with other positions is another frame.
    text = (codes / "OUTCAR.lepsilon").read_text()
    (tmp_path / "OUTCAR").write_text(text.replace("1.80000", "1.80100"))
    assert len(read([codes / "OUTCAR.lepsilon", tmp_path / "OUTCAR"])) == 2


def test_links_lead_to_a_file_once(file_of, tmp_path):
    path = file_of(hydrogen(1), "runs/a/frames.xyz")
    (tmp_path / "runs/soft.xyz").symlink_to(path)
    (tmp_path / "runs/hard.xyz").hardlink_to(path)
    (tmp_path / "runs/latest").symlink_to(path.parent)
    for source in ("runs", "runs/**/*.xyz"):
        assert len(read(f"{tmp_path}/{source}")) == 1
    assert len(read([path, tmp_path / "runs/soft.xyz", tmp_path / "runs"])) == 1
    assert len(read([path, path])) == len(read([path, {"path": path, "weight": 2}])) == 2


def test_every_counts_on_through_the_files(file_of, tmp_path, alloy):
    paths = [file_of(hydrogen(i) + hydrogen(i + 1), f"{i}.xyz") for i in range(0, 12, 2)]
    for source in (tmp_path, paths):
        assert read(source, every=5).energies.tolist() == [0, 5, 10]
    assert read([paths[0], f"{paths[1]}::every=2", paths[2]]).energies.tolist() == [0, 1, 2, 4, 5]
    assert read(alloy, every=25).energies.tolist() == read(alloy[::25]).energies.tolist()
    lone = file_of(hydrogen(1) + "1\nenergy=2\nH 0 0 0\n", "lone.xyz")
    assert read([paths[0], lone], every=9).isolated_energies == {1: 2}


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_reads_like_its_folder(codes, tmp_path, kind):
    archive = shutil.make_archive(tmp_path / "runs", kind, codes, "vasp_one_killed")
    data = read(archive)
    assert data.fingerprint() == read(codes / "vasp_one_killed").fingerprint()
    assert f"{archive}/vasp_one_killed/job2/vasprun.xml" in data.summary()
    assert read(data.sources[1].name).energies.tolist() == [-7.5]
    assert read(f"{archive}/*/job1/*").energies.tolist() == [-7.25]


def test_archives_in_order_and_not_from_a_folder(codes, tmp_path, file_of):
    assert read(codes / "frames.zip").energies.tolist() == [-7.25, -7.5]
    shutil.copy(codes / "frames.zip", tmp_path)
    file_of(hydrogen(1))
    assert "not read from the folder: frames.zip" in read(tmp_path).summary()


def test_a_zip_of_a_deepmd_folder_is_no_npz(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        with archive.open("set.000/coord.npy", "w") as file:
            np.save(file, np.ones((2, 3)))
        for name, text in {"type.raw": "0", "type_map.raw": "H", "nopbc": ""}.items():
            archive.writestr(name, text + "\n")
    assert read(tmp_path / "a.zip").numbers.tolist() == [1, 1]


def tar_of(path, *members):
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content.encode()))
            else:
                info.type, info.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(info)
    return path


def test_an_archive_reaches_nothing_outside_itself(tmp_path, file_of):
    outside = file_of(hydrogen(9), "outside/a.xyz")
    for name in (str(outside), "../a.xyz"):
        with pytest.raises(PotfitError, match="lies outside"):
            read(tar_of(tmp_path / "a.tar", (name, hydrogen(1))))
    members = [("link", outside.parent), ("link/a.xyz", hydrogen(1)), ("b.xyz", outside)]
    data = read(tar_of(tmp_path / "a.tar", *members))
    assert (data.energies.tolist(), outside.read_text()) == ([1], hydrogen(9))
    assert "not followed: link, b.xyz" in data.summary()


def test_damaged_archives(codes, tmp_path, file_of):
    content = tar_of(
        tmp_path / "a.tar", ("a.xyz", hydrogen(1)), ("b.xyz", hydrogen(2))
    ).read_bytes()
    for cut in (600, 1024, 1100):
        with pytest.raises(PotfitError, match=r"cut\.tar: cannot be unpacked"):
            read(file_of(content[:cut], "cut.tar"))
    with pytest.raises(PotfitError, match=r"cut\.zip: cannot be unpacked"):
        read(file_of((codes / "frames.zip").read_bytes()[:300], "cut.zip"))
    with pytest.raises(PotfitError, match=r"a\.tar/b\.xyz, frame 0, line 3"):
        read(tar_of(tmp_path / "a.tar", ("b.xyz", hydrogen(1).replace("0 0 0", "0 x 0"))))


def test_limits_on_what_is_unpacked(tmp_path, file_of, monkeypatch):
    monkeypatch.setattr(limits, "FREELY_UNPACKED_BYTES", 10_000)
    monkeypatch.setattr(limits, "MOST_COMPRESSION", 10)
    text = hydrogen(1) * 10_000
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.xyz", text)
    tape = tar_of(tmp_path / "a.tar", ("a.xyz", text), ("b.xyz", text))
    for path in (
        tmp_path / "a.zip",
        file_of(gzip.compress(text.encode()), "a.xyz.gz"),
        file_of(gzip.compress(tape.read_bytes()), "a.tgz"),
    ):
        with pytest.raises(PotfitError, match=r"unpacks to more than 1\d,\d+ bytes"):
            read(path)
    monkeypatch.setattr(limits, "MOST_ARCHIVE_MEMBERS", 1)
    with pytest.raises(PotfitError, match=r"members .* the limit is 1\."):
        read(tape)


@pytest.mark.parametrize(
    ("name", "start"), [("a.xyz", "1\nenergy=1\n"), ("POSCAR", "H\n1\n"), ("OUTCAR", " vasp.6\n\n")]
)
def test_the_limit_on_a_line(file_of, monkeypatch, name, start):
    monkeypatch.setattr(limits, "LONGEST_LINE", 100_000)
    with pytest.raises(PotfitError, match="line 3: the line is longer than the limit"):
        read(file_of(start + "0 " * 100_000, name))


@pytest.mark.parametrize(
    "name", ["vasp", "vasp-xdatcar", "extxyz", "cfg", "cube", "jsv", "lammps-data", "json"]
)
@pytest.mark.parametrize("count", ["1000000000", "9000000"])
def test_atoms_that_are_only_declared_are_refused_before_ase_reads(tmp_path, name, count):
    path = tmp_path / "structure"
    ase.io.write(path, bulk("Cu", a=4.0).repeat((13, 1, 1)), format=name)
    assert len(read(path, format=f"ASE:{name}").numbers) == 13
    path.write_text(
        re.sub(r"(?<![\d.:])(?<!: )13(?![\d.:])(?! \d\d:)", count, path.read_text(), count=1)
    )
    with pytest.raises(PotfitError, match=r"line \d+: (the header|an array) claims"):
        read(path, format=f"ase:{name}")


def test_damage_that_ase_finds_gets_its_line(tmp_path):
    path = tmp_path / "POSCAR"
    ase.io.write(path, bulk("Cu").repeat(2))
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:11], "0 x 0\n", *lines[12:]]))
    with pytest.raises(PotfitError, match="POSCAR, frame 0, line 12: cannot be read"):
        read(path)
