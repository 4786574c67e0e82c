PYTHON ?= python3
BIN := .venv/bin
OLDEST = .venv-oldest
OLD_CUDA = .venv/cuda12
INSTALL = $(BIN)/python -m pip install
DOCTOR = $(BIN)/nabviz doctor

# The CuPy build that suits the driver, where there is one. CUDA 13 needs a card of 7.5 or later.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
OLD_CARD := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^([0-6]\.|7\.[0-4])')
CUDA = $(if $(DRIVER),$(if $(or $(OLD_CARD),$(filter 11 12,$(DRIVER))),cuda12,cuda13))

# Named for its extras, so that a new one, or a GPU on another node, brings its packages.
WANTED := lab,test$(CUDA:%=,%)$(EXTRAS:%=,%)
INSTALLED := .venv/installed-$(WANTED)

.PHONY: lab install test lint oldest cuda12 bench recordings

lab: install
	$(BIN)/nabviz lab $(ARGS)

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests on the lowest versions that pyproject.toml allows. Each numba needs a cache of its own.
oldest: $(BIN)/uv
	$(BIN)/uv venv --clear --python 3.11 $(OLDEST)
	$(BIN)/uv pip install --python $(OLDEST) --resolution lowest-direct -e '.[lab,cluster,mpi,nvrtc,parquet,root]'
	$(BIN)/uv pip install --python $(OLDEST) dask-jobqueue hypothesis matplotlib playwright pytest
	NUMBA_CACHE_DIR=$(abspath $(OLDEST))/numba $(OLDEST)/bin/pytest $(ARGS)

# Compiles every kernel for a GTX 1070, which only the compiler of CUDA 12 can do. It needs no GPU.
cuda12: $(BIN)/uv
	$(BIN)/uv venv --clear $(OLD_CUDA)
	$(BIN)/uv pip install --python $(OLD_CUDA) -c constraints.txt -e '.[lab,test]'
	$(BIN)/uv pip install --python $(OLD_CUDA) 'cuda-bindings>=12.9,<13' nvidia-cuda-nvrtc-cu12
	NABVIZ_REQUIRE=nvrtc $(OLD_CUDA)/bin/pytest tests/gpu/test_kernels_compile.py -k 'not sm_90' $(ARGS)

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

recordings: install
	$(BIN)/nabviz record --overwrite $(ARGS)

install: $(INSTALLED)

# The doctor compiles the filters, so that the first notebook cell does not have to.
$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(INSTALL) --quiet -c constraints.txt -e '.[$(WANTED)]'
	-$(DOCTOR)
	@touch $@

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet uv

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nabviz needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
