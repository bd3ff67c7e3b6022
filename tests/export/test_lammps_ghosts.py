"""Networks in runs whose numbers of atoms and ghosts vary."""

import dataclasses
import types

import ase.io
import numpy as np
import pytest

from potfit.export import to_lammps
from potfit.export.lammps.bridge import SetupError, Unified
from potfit.export.lammps.running import run_lammps
from tests.export.potentials import crystal, in_ase, potential_of

# Many atoms with few pairs, then a few atoms with a record of pairs, and then many atoms again.
SWINGS = """
units metal
read_data loose.data
include potential.in
run 0 post no
delete_atoms group all
read_data dense.data add append
run 0 post no
delete_atoms group all
read_data loose.data add append
run 0 post no
write_dump all custom last.dump id fx fy fz modify sort id format float %.15g
"""


@pytest.mark.parametrize("style", ["kim", "mliap"])
@pytest.mark.parametrize("name", ["local", "equivariant"])
def test_more_atoms_may_follow_a_record_of_pairs(name, style, lmp, tmp_path):
    loose = crystal((4, 4, 4))
    loose.set_cell(1.35 * loose.cell, scale_atoms=True)
    dense = crystal((3, 3, 3))
    dense.set_cell(loose.cell)
    dense.positions = 0.7 * dense.positions + 0.25 * loose.cell.sum(axis=0)
    folder = to_lammps(potential_of(name), tmp_path, elements="C O", pair_style=style)
    for file, atoms in {"loose.data": loose, "dense.data": dense}.items():
        ase.io.write(folder / file, atoms, format="lammps-data", specorder=["C", "O"])
    run_lammps(folder, SWINGS, 1, lmp)
    forces = np.loadtxt(folder / "last.dump", skiprows=9)[:, 1:]
    np.testing.assert_allclose(forces, in_ase(name, loose)["forces"], atol=1e-4, rtol=0)


@dataclasses.dataclass(slots=True)
class OtherData:
    """What an empty rank gets from a LAMMPS whose classes are laid out otherwise."""

    natomneigh: int
    npairs: int
    nneigh_max: int
    nlistatoms: int = 0
    energy: float = 0.0


def test_a_lammps_that_cannot_be_kept_from_crashing_is_stopped_in_time():
    instance = types.SimpleNamespace(extract_global=lambda _: 0, extract_setting=lambda _: 1)
    worker = types.SimpleNamespace(facts={"layers": 2, "elements": ["C"], "cutoff": 3.0})
    unified = Unified(instance, worker)
    for sizes in ((100, 900, 900), (90, 800, 900), (110, 950, 950)):
        unified.compute_forces(OtherData(*sizes))
    with pytest.raises(SetupError, match="can crash pair_style mliap"):
        unified.compute_forces(OtherData(105, 960, 960))
