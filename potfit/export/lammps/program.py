"""The user's `lmp`: where it is, and which packages it has."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from potfit.exceptions import PotfitError
from potfit.support.destinations import PathLike

INSTALL = "micromamba create -p DIR -c conda-forge 'lammps=2025.07.22=cpu_py311*'"
_NAMES = ("lmp", "lmp_mpi")
_PATIENCE = 1800  # s


def find_lammps(lmp: PathLike | None) -> str:
    """The absolute path of the program that is named, or else of the one on PATH."""
    names = [str(Path(lmp).expanduser().absolute()), str(lmp)] if lmp else _NAMES
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        fault = f"{lmp} is no program" if lmp else "There is no lmp on PATH"
        raise PotfitError(f"{fault}. Name it with lmp= (--lmp), or install LAMMPS: {INSTALL}")
    return str(Path(found).absolute())


def lacks_package(lmp: PathLike | None, package: str) -> str | None:
    """The path of the program, if there is one and its help shows that it lacks the package."""
    if not lmp and not any(map(shutil.which, _NAMES)):
        return None
    program = find_lammps(lmp)
    with tempfile.TemporaryDirectory() as scratch:
        output = run_program([program, "-h"], Path(scratch), {})[1]
    listing = re.search(r"Installed packages:(.*?)List of", output, re.S)
    return program if listing and package not in listing[1].split() else None


def run_program(
    command: Sequence[str | Path], folder: Path, variables: Mapping[str, str]
) -> tuple[int, str]:
    """The exit status and the output, with these further variables in the environment."""
    # A check on more ranks than there are cores is slow, but sound.
    defaults = {
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "OMP_NUM_THREADS": "1",
    }
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**defaults, **os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    except OSError as error:
        raise PotfitError(f"{command[0]} cannot be run ({error.strerror}).") from error
    with process:
        try:
            output = process.communicate(timeout=_PATIENCE)[0]
        except subprocess.TimeoutExpired:
            raise PotfitError(f"{command[0]} did not finish in {_PATIENCE} s.") from None
        finally:
            # Unlike a kill, this lets mpirun end its ranks.
            process.terminate()
    return process.returncode, output
