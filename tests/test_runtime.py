"""The surroundings that potfit starts in."""

import os
import subprocess
import sys

import pytest

from potfit.support import compile_cache as cache

COMPILE = """
import jax, numpy
from potfit.runtime import prepare_runtime
prepare_runtime()
print(jax.jit(lambda x: x @ x)(numpy.ones(5)))
"""
# It fails as the real one does, and only once it is used.
BACKPORT = "def dataclass(*_, **__): raise AttributeError('typing has no attribute _ClassVar')"


def python(script, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_cut_entry_of_the_cache_is_compiled_again(tmp_path):
    variables = {"XDG_CACHE_HOME": str(tmp_path), "JAX_RAISE_PERSISTENT_CACHE_ERRORS": "true"}
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    python(COMPILE, **variables)
    (entry,) = tmp_path.glob("potfit/*/*-cache")
    cache.tidy_cache(entry.parent)
    os.truncate(entry, 300)
    assert python(COMPILE, **variables) == "5.0\n"
    assert entry.stat().st_size > 300


def test_the_cache_keeps_the_entries_that_were_used_last(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 250)
    times = {"a/used-cache": (40, 10), "a/old-cache": (20, 20), "b/new-cache": (30, 30)}
    for name, pair in (times | {"b/notes": (0, 0)}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, pair)
    (tmp_path / "c").mkdir()
    cache.tidy_cache(tmp_path / "c")
    assert {path.name for path in tmp_path.glob("[ab]/*")} == {"used-cache", "new-cache", "notes"}


@pytest.mark.parametrize("first", ["pass", "import dataclasses"])
def test_the_backport_of_dataclasses_hides_nothing(tmp_path, first):
    (tmp_path / "dataclasses.py").write_text(BACKPORT)
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    script = f"{first}; import potfit.cli, dataclasses; print(dataclasses.__file__)"
    assert str(tmp_path) not in python(script, PYTHONPATH=path)
