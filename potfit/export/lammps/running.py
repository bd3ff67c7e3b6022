"""Running the user's `lmp` on an export."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from potfit.exceptions import PotfitError
from potfit.export.folder import RECORD, Results, is_inside, read_record
from potfit.export.guard import VARIABLE
from potfit.export.lammps.molecules import atom_style
from potfit.export.lammps.program import INSTALL, find_lammps, lacks_package, run_program
from potfit.export.lammps.route import Route, Style
from potfit.export.lammps.writing import data_text
from potfit.models.beads.topology import Topology
from potfit.support.destinations import PathLike

# LAMMPS's own constant, in bar for 1 eV/Å³.
BARS = 1.6021765e6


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
            if is_inside(folder, file) and (folder / file).is_file():
                (scratch / file).parent.mkdir(exist_ok=True)
                shutil.copyfile(folder / file, scratch / file)
        if record["code"] == "kim":
            style = Style("kim", record["model"], [("* *", " ".join(record["elements"]))])
            (scratch / "potential.in").write_text(
                "\n".join([*Route([style], {}, {}).commands(), ""])
            )
        script = ""
        for index, frame in enumerate(frames):
            (scratch / f"{index}.data").write_text(data_text(frame, types, beads))
            script += _SINGLE_POINT.format(name=index, pressures=pressures, style=atom_style(beads))
        # Made-up frames are uncertain, which does not matter for a comparison.
        run_lammps(scratch, script, ranks, lmp, **{VARIABLE: "inf"})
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


def run_lammps(
    folder: Path, script: str, ranks: int = 1, lmp: PathLike | None = None, **variables: str
) -> str:
    """Run a script from the folder of an export, and give what LAMMPS printed."""
    program = find_lammps(lmp)
    launcher = [] if ranks == 1 else [_find_launcher(program), "-n", str(ranks)]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "script.in")
        path.write_text(script)
        command = [*launcher, program, "-log", "none", "-nocite", "-in", str(path)]
        status, output = run_program(command, folder, variables)
    if status == 0:
        return output
    if missing := [own for own in read_record(folder)["packages"] if lacks_package(program, own)]:
        raise PotfitError(
            f"{program} lacks the LAMMPS package {' and '.join(missing)}. Build it with "
            f"{' '.join(f'-D PKG_{name}=on' for name in missing)}, or install one: {INSTALL}"
        )
    ending = "\n".join(f"  {line}" for line in output.strip().splitlines()[-25:])
    raise PotfitError(f"{program} stopped with status {status}. Its output ends:\n{ending}")


def _find_launcher(program: str) -> str:
    # The one beside LAMMPS belongs to the MPI that it was built with.
    for place in (str(Path(program).resolve().parent), None):
        for name in ("mpirun", "mpiexec"):
            if found := shutil.which(name, path=place):
                return found
    raise PotfitError(f"Several ranks need mpirun or mpiexec, beside {program} or on PATH.")
