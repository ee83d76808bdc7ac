# Python packages are installed into $(VENV). docs/development.md lists what else each target needs.
PYTHON ?= python3
VENV ?= .venv
VERSIONS ?= 3.10 3.11 3.12 3.13 3.14 3.14t 3.15
# Dependency groups, each with the CPython that its comment in pyproject.toml names: jax-1.0@3.12.
groups_with = $(shell sed -n 's/^"\(.*\)" = .* CPython \([0-9.]*\)$(1).*/\1@\2/p' pyproject.toml)
FRAMEWORKS ?= $(call groups_with,)

BIN := $(VENV)/bin
SITE_PACKAGES = $$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
# quick or all, for the targets that do not say; and a marker expression that narrows any, such as
# "not thorough". tools/run_tests.py has the parts.
PART ?= all
ONLY ?=
# How many processes run the suite. 0 runs it in one.
JOBS ?= logical
CORES ?= native pure
RUN_TESTS = $(BIN)/python tools/run_tests.py --only "$(ONLY)" --cores "$(CORES)"
NATIVE_SOURCES := setup.py $(wildcard csrc/*/* src/hotscope/include/* src/hotscope/_core/native/*.p[xy][dix])
CLANG := $(CURDIR)/build/clang
SANITIZED := $(CURDIR)/build/sanitize
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

.PHONY: docs check-site test-slow test-mpi test-tinygrad test-versions test-version test-clang test-windows test-arm build-macos
.PHONY: demo test test-all test-subinterpreter test-frameworks sanitize lint bench bench-summary clean
.PHONY: test-versions-in-ci

demo: $(VENV)/.built $(VENV)/.group-demo
	HOTSCOPE_BACKEND=native $(BIN)/python examples/demo.py

test: $(VENV)/.built $(VENV)/.group-test
	$(RUN_TESTS) quick -n $(JOBS) $(TESTS)

test-slow: $(VENV)/.built $(VENV)/.group-test
	$(RUN_TESTS) slow -n $(JOBS)

test-all:
	set -e; for version in $(VERSIONS); do \
	    python=$$(tools/find-python $$version); \
	    $(MAKE) test test-slow PYTHON="$$python" VENV=.venv-$$version; \
	done
	python=$$(tools/find-python 3.15) && $(MAKE) test-subinterpreter PYTHON="$$python" VENV=.venv-3.15

test-subinterpreter: $(VENV)/.built $(VENV)/.group-test
	$(RUN_TESTS) $(PART) --cores pure --command "$(BIN)/python tools/test_in_subinterpreter.py"

test-frameworks: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-frameworks
	$(RUN_TESTS) $(PART) tests/frameworks $(TESTS)

test-mpi: $(VENV)/.built $(VENV)/.group-test
	set -e; for mpi in openmpi mpich; do \
	    prefix=$(CURDIR)/.interpreters/$$mpi; \
	    [ -d $$prefix ] || micromamba create -qy -p $$prefix --override-channels -c conda-forge $$mpi; \
	    PATH="$$prefix/bin:$$PATH" $(RUN_TESTS) all --cores native tests/distributed tests/preemption -k mpi; \
	done

# tinygrad's wheel has no tests, so they come from the sdist of the installed version.
test-tinygrad: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-frameworks
	$(BIN)/python -m pip download --quiet --no-deps --no-binary tinygrad --dest build/sdists \
	    "$$($(BIN)/python -m pip freeze | grep '^tinygrad==')"
	$(RUN_TESTS) $(PART) tests/frameworks/test_tinygrad_port.py

# The environments of one CPython share the extension that is built for it.
test-versions:
	set -e; for pair in $(FRAMEWORKS); do \
	    group=$${pair%@*} version=$${pair#*@}; \
	    python=$$(tools/find-python $$version); \
	    $(MAKE) .venv-$$version/.built PYTHON="$$python" VENV=.venv-$$version; \
	    $(MAKE) test-version PYTHON="$$python" VENV=.venv-$$group GROUP=$$group; \
	done

test-versions-in-ci:
	$(MAKE) test-versions FRAMEWORKS="$(call groups_with, in CI)"

test-version: $(VENV)/.group-$(GROUP)
	echo "$(CURDIR)/src" > "$(SITE_PACKAGES)/hotscope_source.pth"
	$(RUN_TESTS) $(PART) $(TESTS) tests/frameworks/test_$(firstword $(subst -, ,$(GROUP)))*.py

# With the paths that are taken where CPython's private layouts are not as we know them.
test-clang: $(VENV)/.group-test
	HOTSCOPE_BACKEND=native CC=clang LDSHARED="clang -shared" \
	    CFLAGS="-O1 -DHS_PUBLIC_API_ONLY" \
	    $(BIN)/python setup.py --quiet build --force --build-base $(CLANG) --build-lib $(CLANG)/lib
	PYTHONPATH=$(CLANG)/lib TEST_PUBLIC_API_ONLY=1 \
	    $(RUN_TESTS) $(PART) --cores native

test-windows test-arm build-macos: $(VENV)/.group-cross
	PATH="$(abspath $(BIN)):$$PATH" \
	    tools/cross-test $(lastword $(subst -, ,$@)) $(RUN_TESTS) $(PART) $(TESTS)

# CPython keeps memory at exit, so leaks are left to the stress tests, which count bytes.
# The second option moves guarded locals off the stack, which greenlet copies.
sanitize: $(VENV)/.group-test $(VENV)/.group-sanitize
	include=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))'); \
	set -e; for file in csrc/*/*.c; do \
	    $(CC) -std=c11 -O2 -Wall -Wextra -Werror -DHS_CHECK_INVARIANTS \
	        -isystem "$$include" -Icsrc -Isrc/hotscope/include -c $$file -o /dev/null; \
	done
	HOTSCOPE_BACKEND=native LDFLAGS="$(SANITIZERS)" \
	    CFLAGS="-O1 -g -fno-omit-frame-pointer -DHS_CHECK_INVARIANTS $(SANITIZERS)" \
	    $(BIN)/python setup.py --quiet build --force --build-base $(SANITIZED) --build-lib $(SANITIZED)/lib
	PYTHONPATH=$(SANITIZED)/lib PYTHONMALLOC=malloc \
	    ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=1 \
	    LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	    $(RUN_TESTS) $(PART) --cores native --capture=sys

lint: $(VENV)/.built $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint src/hotscope/__init__.pxd src/hotscope/_core/native/*.p[xy][dix]
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --ignore-disjoint-bases --mypy-config-file pyproject.toml hotscope._core._native

docs: $(VENV)/.built $(VENV)/.group-docs
	$(BIN)/python tools/reference.py > $(VENV)/reference.md && mv $(VENV)/reference.md docs/
	$(BIN)/mkdocs build

# Needs Chromium on the PATH.
check-site: docs $(VENV)/.group-browser
	$(BIN)/python tools/check_site.py

bench: $(VENV)/.built $(VENV)/.group-test $(VENV)/.group-frameworks $(VENV)/.group-bench
	$(BIN)/python -m pytest benchmarks -q --benchmark-columns=min,median --benchmark-max-time=0.2
	$(BIN)/python benchmarks/summary.py --chart docs/ratios.svg

# Leaves out the targets whose peers are not installed.
bench-summary: $(VENV)/.built
	$(BIN)/python benchmarks/summary.py

clean:
	rm -rf .venv .venv-* .interpreters build src/*.egg-info src/hotscope/_core/*.so

$(VENV)/.created: tools/loopback_metadata.py
	"$(PYTHON)" -m venv $(VENV)
	cp $< "$(SITE_PACKAGES)"
	echo "import loopback_metadata" > "$(SITE_PACKAGES)/loopback_metadata.pth"
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	touch $@

.PRECIOUS: $(VENV)/.group-%
$(VENV)/.group-%: pyproject.toml $(VENV)/.created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(VENV)/.built: $(NATIVE_SOURCES) $(VENV)/.group-build
	HOTSCOPE_BACKEND=native $(BIN)/python -m pip install --quiet --no-build-isolation --editable .
	touch $@
