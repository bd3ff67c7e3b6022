"""A label is computed in a process of its own, so that a crash or a hang costs only that label.

`label` runs wherever an executor puts it. It keeps one such process for each thread, which runs
this module and keeps its calculator between labels.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError

from potfit.dynamics.methods import calculator_for
from potfit.exceptions import PotfitError

_LOG = "printed.txt"
# Without a limit from the user, a calculation may take this many times the slowest so far.
_PATIENCE, _LEAST_SECONDS = 20, 30.0
_processes: dict[int, subprocess.Popen[bytes]] = {}
# For each method, the seconds that a label has taken here, by its number of atoms.
_times: dict[bytes, dict[int, float]] = {}


class Job(NamedTuple):
    """Attributes:
    method: What `calculator_for` takes, pickled.
    folder: Where the calculation may write.
    home, module_path: The working folder and `sys.path` of the process that asks.
    threads: For the calculation, or None to leave that to the environment.
    seconds: After which it is stopped. None leaves that to the labels that end before it starts.
    """

    method: bytes
    atoms: Atoms
    folder: Path
    home: Path
    module_path: list[str]
    threads: int | None
    seconds: float | None


class Outcome(NamedTuple):
    """Labels under ASE's names, or else why there are none. `fatal` failures would hit any job."""

    labels: dict[str, Any]
    seconds: float = 0.0
    failure: str = ""
    fatal: bool = False


def label(job: Job) -> Outcome:
    started, process = monotonic(), _process_for(job)
    assert process.stdin and process.stdout
    times, size = _times.setdefault(job.method, {}), len(job.atoms)
    limit = job.seconds or time_limit(list(times.items()), size)
    timer = threading.Timer(limit or threading.TIMEOUT_MAX, _stop, [process])
    timer.daemon = True
    timer.start()
    try:
        pickle.dump(job, process.stdin)
        process.stdin.flush()
        outcome = pickle.load(process.stdout)._replace(seconds=monotonic() - started)
        if outcome.labels:
            times[size] = max(outcome.seconds, times.get(size, 0))
        return outcome
    except (EOFError, OSError, pickle.UnpicklingError):
        _stop(process)
        how = "was stopped" if process.returncode == -signal.SIGKILL else "crashed"
        return Outcome({}, failure=f"The calculation {how} after {monotonic() - started:,.0f} s.")
    finally:
        timer.cancel()


def time_limit(known: list[tuple[int, float]], atoms: int) -> float | None:
    """Seconds for so many atoms, from the atoms and seconds of other labels. DFT costs N³."""
    scaled = [seconds * max(atoms / size, 1) ** 3 for size, seconds in known if seconds]
    return max(_PATIENCE * max(scaled), _LEAST_SECONDS) if scaled else None


def stop_all() -> None:
    """Stop the calculations that threads of this process have started."""
    for process in list(_processes.values()):
        _stop(process)


def _process_for(job: Job) -> subprocess.Popen[bytes]:
    old = _processes.get(threading.get_ident())
    if old is not None and old.poll() is None:
        return old
    threads = {"OMP_NUM_THREADS": str(job.threads)} if job.threads else {}
    process = _processes[threading.get_ident()] = subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=threads | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)},
        # A group of its own takes the programs that it starts along when it is stopped.
        start_new_session=True,
    )
    return process


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def serve() -> None:
    """Answer jobs from standard input, for as long as the process that asks is alive."""
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    jobs = queue.Queue[Job]()

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(questions))
        finally:
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=listen, daemon=True).start()
    calculators: dict[Any, Any] = {}
    while job := jobs.get():
        job.folder.mkdir(parents=True, exist_ok=True)
        with (job.folder / _LOG).open("wb") as log:
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        outcome = _answer(job, calculators)
        sys.stdout.flush()
        with contextlib.suppress(OSError):
            if not (job.folder / _LOG).stat().st_size:
                (job.folder / _LOG).unlink()
            os.chdir(job.folder.parent)
            job.folder.rmdir()
        pickle.dump(outcome, answers)
        answers.flush()


def _answer(job: Job, calculators: dict[Any, Any]) -> Outcome:
    key = job.method, str(job.atoms.info.get("charge")), str(job.atoms.info.get("spin"))
    try:
        if key not in calculators:
            sys.path += [own for own in job.module_path if own not in sys.path]
            with contextlib.chdir(job.home if job.home.is_dir() else job.folder):
                calculators[key] = calculator_for(pickle.loads(job.method), job.atoms)
    except Exception as error:
        return Outcome({}, failure=_described(error), fatal=True)
    try:
        # Calculators that run side by side must not share their files.
        os.chdir(job.folder)
        if hasattr(calculators[key], "directory"):
            calculators[key].directory = job.folder
        return Outcome(_labels(job.atoms, calculators[key]))
    except Exception as error:
        # It may have kept a wave function that went astray.
        del calculators[key]
        return Outcome({}, failure=_described(error))


def _labels(atoms: Atoms, calculator: Any) -> dict[str, Any]:
    atoms.calc, labels = calculator, dict[str, Any]()
    # The stress comes first, since some codes compute it only if they know beforehand.
    if atoms.pbc.all():
        with contextlib.suppress(PropertyNotImplementedError):
            labels["stress"] = np.array(atoms.get_stress(), float)
    labels["forces"] = np.array(atoms.get_forces(apply_constraint=False), float)
    energy = atoms.get_potential_energy()
    # With smearing, the forces are the derivatives of the free energy.
    labels["energy"] = float(getattr(calculator, "results", {}).get("free_energy", energy))
    if getattr(calculator, "converged", None) in (False,):
        raise PotfitError("The calculation did not converge.")
    if not all(np.isfinite(own).all() for own in labels.values()):
        raise PotfitError("The calculation gave a number that is not finite.")
    return labels


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, PotfitError) else f"{type(error).__name__}: {error}"
