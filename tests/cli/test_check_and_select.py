"""`potfit check`, `potfit calibrate` and `potfit select`."""

import dataclasses
import json

import ase.io
import numpy as np
from ase.build import bulk

import potfit
from potfit.models import Equivariant, LennardJones
from tests.structures import untrained
from tests.toy_models import shaken


def test_check_exits_with_its_verdict(run):
    cluster = bulk("Ar", a=5.3, cubic=True)
    cluster.pbc = False
    cluster.write("argon.xyz")
    sound = untrained(LennardJones((18,), 6.0, epsilon=0.05, sigma=3.3), "float32")
    sound.save("sound.h5")
    status, text = run("check sound.h5 argon.xyz --steps 30 --json")
    assert (status, json.loads(text)["verdict"]) == (0, "stable")
    assert json.loads(text) == potfit.check(sound, "argon.xyz", steps=30).to_dict()
    assert run("check sound.h5 argon.xyz --seconds 0")[0] == 3
    assert run("check sound.h5 argon.xyz --steps 0")[0] == 2

    potfit.calibrate(sound, bulk("Ar", a=7.5), None, 0).save("loose.h5")
    assert run("check loose.h5 argon.xyz --steps 30")[0] == 0
    status, text = run("check loose.h5 argon.xyz --steps 30 --strict")
    assert status == 1 and "Verdict: doubtful" in text

    # Its well is 30 eV deep, at a distance far below those of the frame.
    params = {"log_epsilon": np.log([30.0]), "log_sigma": np.log([1.0])}
    dataclasses.replace(sound, params=params).save("hole.h5")
    status, text = run("check hole.h5 argon.xyz --steps 30")
    assert status == 1 and "Verdict: unstable" in text and "has a hole at 1.1" in text


def test_calibrate_and_then_select(run, tmp_path):
    model = Equivariant((6, 8), 4.0, layers=1, channels=2, max_degree=1, message_degree=1)
    untrained(model, "float32").save("potential.h5")
    frames = potfit.read(shaken(30, 0.05, 0))
    data = dataclasses.replace(frames, forces=np.random.default_rng(0).normal(size=(120, 3)))
    data[:20].write("train.xyz")
    data[20:].write("valid.xyz")
    pool = shaken(30, 0.2, 1)
    for index, atoms in enumerate(pool):
        atoms.info["name"] = f"frame {index}"
    ase.io.write("pool.xyz", pool)
    before = (tmp_path / "pool.xyz").read_bytes()

    select = "select potential.h5 pool.xyz --count 3 --out"
    status, text = run(f"{select} chosen.xyz")
    assert status == 2 and "potfit calibrate" in text
    assert run("calibrate . train.xyz --out pool.xyz")[0] == 2
    status, text = run("calibrate . train.xyz --valid valid.xyz")
    assert status == 0 and "10 validation frames" in text

    assert run(f"{select} chosen.xyz")[0] == 0
    expected = potfit.select("potential.h5", "pool.xyz", 3).to_atoms()
    for found, atoms in zip(ase.io.read("chosen.xyz", ":"), expected, strict=True):
        assert found.info["name"] == atoms.info["name"]
        np.testing.assert_allclose(*(a.arrays["force_uncertainty"] for a in (found, atoms)))
    assert "exists already" in run(f"{select} chosen.xyz")[1]
    assert "one of the inputs" in run(f"{select} pool.xyz --overwrite")[1]
    assert run(f"{select} none.xyz --min-uncertainty 1e9")[0] == 1
    assert not (tmp_path / "none.xyz").exists() and (tmp_path / "pool.xyz").read_bytes() == before
