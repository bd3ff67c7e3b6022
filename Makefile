# Any Python from 3.11 on.
PYTHON ?= python3
BIN := .venv/bin
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
# This build has MPI, which plain `lammps` lacks.
LAMMPS := lammps=2025.07.22=cpu_py311*
# Without cached bytecode, each process that a test starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

# The seams, the readers and the stored formats. Nothing here needs an MD code.
QUICK := tests/test_own_label.py tests/test_own_inputs.py tests/test_potential.py tests/learn \
	tests/inference tests/evaluation tests/data tests/graph tests/neighbors \
	tests/train/test_config.py tests/train/test_messages.py

# These need no second device and no MD code.
ON_GPU := tests/test_gpu_profile.py tests/inference tests/models tests/learn/test_soap.py \
	tests/train/test_network.py tests/export/test_jax_md.py

.PHONY: demo quick test lint lammps gpu-check docs

demo: .venv/installed
	$(BIN)/potfit fit data/molecules_train.xyz --test data/molecules_test.xyz --time 75s --out run-demo
	$(BIN)/python examples/ase_dynamics.py run-demo/potential.h5

quick: .venv/installed-dev
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile $(QUICK)

test: .venv/installed-dev lammps
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# The site is in site/.
docs: .venv/installed-dev
	$(BIN)/python docs/tools/reference.py
	$(BIN)/mkdocs build

# POTFIT_DATA must name the folder of public data.
gpu-check: .venv/installed-dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[cuda]'
	$(BIN)/python -c 'import jax, sys; sys.exit(jax.default_backend() == "cpu" and "jax finds no GPU.")'
	-XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest --quiet $(ON_GPU)
	$(BIN)/python benchmarks/gpu.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "potfit needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# uv installs in seconds what takes pip minutes.
.venv/installed: setup.cfg | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@ .venv/installed

# Without LAMMPS its tests are skipped, except in CI. POTFIT_LMP names an lmp of your own.
lammps:
ifndef POTFIT_LMP
	@$(MAKE) --no-print-directory .venv/lammps/installed || echo "Going on without LAMMPS."
endif

# With kimpy and ase, the tests also run a KIM model outside LAMMPS.
.venv/lammps/installed:
	@test -n "$(CONDA)" || { echo "LAMMPS comes from conda-forge: install micromamba."; exit 1; }
	rm -rf .venv/lammps
	"$(CONDA)" create --quiet --yes --prefix "$(CURDIR)/.venv/lammps" \
		--override-channels --channel conda-forge '$(LAMMPS)' kimpy ase
	touch $@
