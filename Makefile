# Each target sets up what it needs in a virtual environment. ARGS goes to pytest or the comparison.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

# What the native core is built from, including the tables that generate parts of it.
NATIVE := relayvm/vm/_native
SOURCES := pyproject.toml setup.py tools/c_library.py relayvm/dtypes.py $(NATIVE)/generate.py \
	$(wildcard $(addprefix $(NATIVE)/,*.pyx */*.pxi *.h *.map)) \
	$(addprefix relayvm/serialize/,layout.py opcodes.py program.py)

PACKAGE_demo := .
PACKAGE_test := .[test,lint]
PACKAGE_full := .[test,examples,ray]
PACKAGE_bench := .[bench]

PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

.PHONY: demo test test-full aarch64-tools lint bench gpu wheel clean
.NOTPARALLEL:

demo: $(VENV)/installed-demo
	$(BIN)/python examples/loop.py

test: $(VENV)/installed-test
	$(PYTEST) $(ARGS)

test-full: aarch64-tools $(VENV)/installed-full
	$(PYTEST) --full $(ARGS)

aarch64-tools:
	@command -v aarch64-linux-gnu-gcc >/dev/null && command -v qemu-aarch64 >/dev/null || { \
		echo "The full tests build for aarch64 and emulate it. On Debian or Ubuntu, first run:"; \
		echo "    apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user"; exit 1; }

lint: $(VENV)/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(VENV)/installed-bench
	$(BIN)/pytest benchmarks --benchmark-columns=median,iqr,rounds
	$(BIN)/python -m benchmarks.corpus
	$(BIN)/python -m benchmarks.compare $(ARGS)
	$(BIN)/python -m benchmarks.corpus --narrow
	$(BIN)/python -m benchmarks.compare --narrow
	for each in operators scaling tensorflow_race torch_race concurrency serving; do \
		$(BIN)/python -m benchmarks.$$each || exit; done

# This one uses the Python that is there, since a machine with a GPU may have no network.
gpu:
	$(PYTHON) setup.py --quiet build_ext --inplace
	$(RUNNER) $(PYTHON) -m pytest --gpu -m gpu tests/cuda tests/language $(ARGS)
	$(PYTHON) -m benchmarks.gpu_race

# auditwheel gives it the oldest manylinux tag that this system's C library allows.
wheel: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet 'build>=1' 'auditwheel>=6.4' 'patchelf>=0.17'
	rm -rf build/wheel
	$(BIN)/python -m build --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

clean:
	rm -rf .venv build dist *.egg-info $(NATIVE)/*.so
	rm -f $(VENV)/installed-*

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit(\
	"relayvm needs Python 3.11 or newer; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: $(SOURCES) | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '$(PACKAGE_$*)'
	@touch $@
