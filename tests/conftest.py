import contextlib
import dataclasses
import importlib.metadata
import os
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from potfit.exceptions import PotfitWarning
from potfit.support import machine

# Workers that compete for cores lose much of their time in threads that wait for each other.
_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
_WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0))
if 0 < _WORKERS <= len(_CORES):
    # One that replaces a crashed worker has a higher number.
    _WORKER = int(os.environ["PYTEST_XDIST_WORKER"][2:]) % _WORKERS
    os.sched_setaffinity(0, _CORES[_WORKER::_WORKERS])
os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Four devices let the tests compare sharded results with those of one device.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# Tests share their compilations with each other, but not with the developer's own cache.
_CACHE = tempfile.TemporaryDirectory()
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _CACHE.name)
os.environ["XDG_CACHE_HOME"] = os.environ["JAX_COMPILATION_CACHE_DIR"]
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
# Most of the time goes to compiling, which these shorten. XLA aborts on a flag that it lacks.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if importlib.metadata.version("jaxlib").startswith("0.10."):
    _FLAGS = "--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", _FLAGS)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# These are loaded after this file, so that NumPy sees the settings above.
pytest_plugins = ["tests.alloy", "tests.browser"]


# These start first, or one worker would be left with them at the end.
_SLOW_FILES = ("test_examples", "test_lammps", "test_processes", "test_network", "test_contract")
_SLOW_FILES += ("test_training", "test_priors", "test_docs")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in _SLOW_FILES)


@pytest.fixture(scope="module")
def optimized():
    """For tests that compute for longer than they compile. They get the programs of a user."""
    import jax

    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    with mock.patch.dict(os.environ, JAX_DISABLE_MOST_OPTIMIZATIONS="0"):
        yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def all_cores():
    """For tests of the work that potfit shares among cores, of which a worker may have only one."""
    if not _CORES:
        yield
        return
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, _CORES)
    yield
    os.sched_setaffinity(0, own)


@pytest.fixture
def own_devices(monkeypatch):
    """Processes that a test starts get a device for each core, as those of a user do."""
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public reference data, named by POTFIT_DATA."""
    folder = os.environ.get("POTFIT_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    if os.environ.get("CI"):
        pytest.fail("POTFIT_DATA must name the folder of public data in CI")
    pytest.skip("set POTFIT_DATA to the folder of public data")


@pytest.fixture(autouse=True)
def shown_warnings(monkeypatch):
    """potfit's warnings reach standard error, as they do outside pytest."""
    record = warnings.showwarning

    def show(message, category, *place):
        if category is PotfitWarning:
            with contextlib.suppress(OSError):
                print(f"Warning: {message}", file=sys.stderr)
        else:
            record(message, category, *place)

    monkeypatch.setattr(warnings, "showwarning", show)


@pytest.fixture
def small_device(monkeypatch):
    """A function that changes sizes in the device's profile, for one test."""

    def change(**sizes):
        monkeypatch.setattr(
            machine, "_CURRENT", dataclasses.replace(machine.device_profile(), **sizes)
        )

    return change


@pytest.fixture(scope="session")
def inputs():
    """The folder of small files that each stand for a kind of fault."""
    return Path(__file__).parent / "inputs"


@pytest.fixture
def file_of(tmp_path):
    """Write text or bytes to a new file, and give its path."""

    def write(content, name="frames.xyz"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
