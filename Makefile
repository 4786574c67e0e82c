PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install
DOCTOR ?= $(BIN)/nabviz doctor

# The CuPy build that suits the driver, where there is one. CUDA 13 needs a card of 7.5 or later.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
OLD_CARD := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^([0-6]\.|7\.[0-4])')
CUDA ?= $(if $(DRIVER),$(if $(or $(OLD_CARD),$(filter 11 12,$(DRIVER))),cuda12,cuda13))

.PHONY: lab test lint bench recordings

lab: .venv/installed
	$(BIN)/nabviz lab $(ARGS)

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

recordings: .venv/installed
	$(BIN)/nabviz record --overwrite $(ARGS)

# The doctor compiles the filters, so that the first notebook cell does not have to.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nabviz needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --quiet -c constraints.txt -e '.[lab,test$(CUDA:%=,%)$(EXTRAS:%=,%)]'
	-$(DOCTOR)
	touch $@
