"""Running the user's `lmp` on an export."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from potfit.exceptions import PotfitError
from potfit.export.folder import RECORD, Results, read_record
from potfit.export.lammps.molecules import atom_style
from potfit.export.lammps.writing import data_text
from potfit.models.beads.topology import Topology
from potfit.support.destinations import PathLike

INSTALL = "micromamba create -p DIR -c conda-forge 'lammps=2025.07.22=cpu_py311*'"
# LAMMPS's own constant, in bar for 1 eV/Å³.
BARS = 1.6021765e6
_PATIENCE = 1800  # s

_SINGLE_POINT = """\
clear
units metal
atom_style {style}
read_data {name}.data
include potential.in
compute virial all pressure NULL virial
thermo_style custom step pe c_virial[*]
run 0 post no
print "$(extract_setting(world_size)) $(pe) {pressures}" file {name}.totals screen no
write_dump all custom {name}.forces id fx fy fz modify sort id format float %.17g
"""


def lammps_results(
    folder: Path,
    frames: Sequence[Atoms],
    ranks: int,
    lmp: PathLike | None,
    beads: Topology | None = None,
) -> list[Results]:
    """What LAMMPS gives for frames that are `in_standard_cell`. It runs on a copy of the export."""
    record = read_record(folder)
    types = [atomic_numbers[symbol] for symbol in record["elements"]]
    # LAMMPS orders a tensor xx yy zz xy xz yz.
    pressures = " ".join(f"$(c_virial[{index}])" for index in (1, 2, 3, 6, 5, 4))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for file in (RECORD, *record["files"]):
            if (folder / file).is_file() and Path(file).name == file:
                shutil.copyfile(folder / file, scratch / file)
        script = ""
        for index, frame in enumerate(frames):
            (scratch / f"{index}.data").write_text(data_text(frame, types, beads))
            script += _SINGLE_POINT.format(name=index, pressures=pressures, style=atom_style(beads))
        run_lammps(scratch, script, ranks, lmp)
        results = []
        for index in range(len(frames)):
            used, energy, *pressure = np.loadtxt(scratch / f"{index}.totals")
            if used != ranks:
                raise PotfitError(
                    f"LAMMPS ran on {used:.0f} rank, not {ranks}. It was built without MPI, or "
                    "with another one than that of mpirun."
                )
            forces = np.loadtxt(scratch / f"{index}.forces", skiprows=9, ndmin=2)[:, 1:]
            results.append(Results(energy, forces, -np.array(pressure) / BARS))
    return results


def run_lammps(folder: Path, script: str, ranks: int = 1, lmp: PathLike | None = None) -> str:
    """Run a script from the folder of an export, and give what LAMMPS printed."""
    program = find_lammps(lmp)
    launcher = [] if ranks == 1 else [_find_launcher(program), "-n", str(ranks)]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "script.in")
        path.write_text(script)
        status, output = _run([*launcher, program, "-log", "none", "-nocite", "-in", path], folder)
    if status == 0:
        return output
    listing = re.search(r"Installed packages:(.*?)List of", _run([program, "-h"], folder)[1], re.S)
    needed = read_record(folder)["packages"]
    missing = [name for name in needed if listing and name not in listing[1].split()]
    if missing:
        raise PotfitError(
            f"{program} lacks the LAMMPS package {' and '.join(missing)}. Build it with "
            f"{' '.join(f'-D PKG_{name}=on' for name in missing)}, or install one: {INSTALL}"
        )
    ending = "\n".join(f"  {line}" for line in output.strip().splitlines()[-25:])
    raise PotfitError(f"{program} stopped with status {status}. Its output ends:\n{ending}")


def find_lammps(lmp: PathLike | None) -> str:
    """The absolute path of the program that is named, or else of the one on PATH."""
    names = [str(Path(lmp).expanduser().absolute()), str(lmp)] if lmp else ["lmp", "lmp_mpi"]
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        fault = f"{lmp} is no program" if lmp else "There is no lmp on PATH"
        raise PotfitError(f"{fault}. Name it with lmp= (--lmp), or install LAMMPS: {INSTALL}")
    return str(Path(found).absolute())


def _find_launcher(program: str) -> str:
    # The one beside LAMMPS belongs to the MPI that it was built with.
    for place in (str(Path(program).resolve().parent), None):
        for name in ("mpirun", "mpiexec"):
            if found := shutil.which(name, path=place):
                return found
    raise PotfitError(f"Several ranks need mpirun or mpiexec, beside {program} or on PATH.")


def _run(command: Sequence[str | Path], folder: Path) -> tuple[int, str]:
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
            env=defaults | dict(os.environ),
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
