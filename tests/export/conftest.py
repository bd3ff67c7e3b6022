import pytest

from tests.export.potentials import need_lammps


@pytest.fixture(scope="session")
def lmp():
    return need_lammps()
