# Every target sets up .venv first, so each works alone on a fresh clone.
PYTHON ?= python3
BIN := .venv/bin
STUBS := src/veilmatch/v1
# Two test processes share the cores, and idle BLAS threads would spin on them.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile
# Modules are compiled when they are first used, which is quicker than compiling all that is installed.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest test-all lint stubs

demo: .venv/.runtime
	$(BIN)/veilmatch simulate --out report

test: lint pytest

pytest: .venv/.dev
	$(PYTEST) -m "not thorough"

test-all: lint
	$(PYTEST)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	for baseline in tests/promises/protos-*.binpb; do $(BIN)/buf breaking --against $$baseline || exit 1; done
	rm -rf build/stubs && mkdir -p build/stubs
	$(call generate,build/stubs)
	diff -r -x __init__.py -x __pycache__ build/stubs/veilmatch/v1 $(STUBS) || { echo "The stubs do not match the protos: run 'make stubs'."; exit 1; }

stubs: .venv/.dev
	rm -f $(STUBS)/*_pb2*
	$(call generate,src)

generate = PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iproto \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) proto/veilmatch/v1/*.proto

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "veilmatch needs Python 3.11 to 3.14: run make PYTHON=python3.11")'
	@$(PYTHON) -c 'import platform as p, sys; sys.exit("TenSEAL has no build for Intel Macs: use Linux, or a container" if (p.system(), p.machine()) == ("Darwin", "x86_64") else 0)'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/.runtime
