"""Path integrals at constant pressure in i-PI, which comes from `pip install ipi`.

python examples/ipi_dynamics.py POTENTIAL STRUCTURE FOLDER [STEPS]
"""

import secrets
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import ase.io
import numpy as np
from ase.calculators.socketio import SocketClient

import potfit

INPUT = """\
<simulation verbosity="low">
  <output prefix="simulation">
    <properties filename="out" stride="1">
      [step, potential{{electronvolt}}, volume{{angstrom3}}, pressure_cv{{bar}}]
    </properties>
  </output>
  <total_steps>{steps}</total_steps>
  <prng><seed>1</seed></prng>
  <ffsocket name="potfit" mode="unix" pbc="false">
    <address>{address}</address>
  </ffsocket>
  <system>
    <initialize nbeads="4">
      <file mode="xyz" units="angstrom">start.xyz</file>
      <cell mode="manual" units="angstrom">{cell}</cell>
      <velocities mode="thermal" units="kelvin">300</velocities>
    </initialize>
    <forces><force forcefield="potfit"/></forces>
    <ensemble>
      <temperature units="kelvin">300</temperature>
      <pressure units="bar">1</pressure>
    </ensemble>
    <motion mode="dynamics">
      <dynamics mode="npt">
        <timestep units="femtosecond">0.5</timestep>
        <thermostat mode="pile_l"><tau units="femtosecond">100</tau></thermostat>
        <barostat mode="isotropic">
          <tau units="femtosecond">200</tau>
          <thermostat mode="langevin"><tau units="femtosecond">100</tau></thermostat>
        </barostat>
      </dynamics>
    </motion>
  </system>
</simulation>
"""

atoms = ase.io.read(sys.argv[2], 0)
if not atoms.pbc.all():
    sys.exit("Constant pressure needs a periodic structure.")
# i-PI wants the lattice vectors in the columns of an upper triangular matrix.
atoms.set_cell(np.linalg.cholesky(atoms.cell @ atoms.cell.T), scale_atoms=True)
atoms.calc = potfit.Calculator(sys.argv[1])

folder, address = Path(sys.argv[3]), f"potfit-{secrets.token_hex(4)}"
folder.mkdir(parents=True)
ase.io.write(folder / "start.xyz", atoms, format="xyz")
steps = int(sys.argv[4]) if len(sys.argv) > 4 else 100
cell = atoms.cell.T.ravel().tolist()
(folder / "input.xml").write_text(INPUT.format(steps=steps, address=address, cell=cell))

program = shutil.which("i-pi", path=sysconfig.get_path("scripts")) or "i-pi"
with (folder / "log.txt").open("w") as log:
    server = subprocess.Popen([program, "input.xml"], cwd=folder, stdout=log, stderr=log)
try:
    client = None
    while client is None:
        try:
            client = SocketClient(unixsocket=address)
        except OSError:
            if server.poll() is not None:
                sys.exit(f"i-PI has stopped. See {log.name}.")
            time.sleep(0.1)
    # The client asks the calculator for one bead after another, until i-PI is done.
    client.run(atoms, use_stress=True)
    server.wait()
finally:
    server.terminate()

for step, energy, volume, pressure in np.loadtxt(folder / "simulation.out", ndmin=2)[::10]:
    print(f"step {step:4.0f}: {energy:.6f} eV, {volume:.3f} Å³, {pressure:.0f} bar")
