# Needs only Python, make and a C compiler. Everything else is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest
NATIVE_SOURCES := setup.py $(wildcard csrc/* src/hotscope/_native/*.p[xy][dix])

.PHONY: demo test test-frameworks lint bench clean

demo: $(VENV)/.built
	HOTSCOPE_BACKEND=native $(BIN)/python examples/demo.py

test: $(VENV)/.built $(VENV)/.group-test
	HOTSCOPE_BACKEND=native $(PYTEST)
	HOTSCOPE_BACKEND=pure $(PYTEST) -m "not packaging"

test-frameworks: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-frameworks
	HOTSCOPE_BACKEND=native $(PYTEST) tests/frameworks
	HOTSCOPE_BACKEND=pure $(PYTEST) tests/frameworks

lint: $(VENV)/.built $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint src/hotscope/_native/*.p[xy][dix]
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --ignore-disjoint-bases --mypy-config-file pyproject.toml hotscope._native.core

bench: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-frameworks $(VENV)/.group-bench
	$(PYTEST) benchmarks -q --benchmark-columns=min,median --benchmark-max-time=0.2
	$(BIN)/python benchmarks/summary.py

clean:
	rm -rf $(VENV) build src/*.egg-info src/hotscope/_native/*.so

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	touch $@

.PRECIOUS: $(VENV)/.group-%
$(VENV)/.group-%: pyproject.toml $(VENV)/.created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(VENV)/.built: $(NATIVE_SOURCES) $(VENV)/.group-build
	HOTSCOPE_BACKEND=native $(BIN)/python -m pip install --quiet --no-build-isolation --editable .
	touch $@
