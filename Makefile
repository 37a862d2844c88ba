# Every target sets up .venv first, so each works alone on a fresh clone.
PYTHON ?= python3
BIN := .venv/bin
STUBS := src/veilmatch/v1
# Tests often wait for a service, so three processes share two cores. Idle BLAS threads would spin on them.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile
# Modules are compiled when they are first used, which is quicker than compiling all that is installed.
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

# Without npm and Node 20 or later, whatever needs them is skipped.
NPM := $(shell node -e 'process.exitCode = +(parseInt(process.versions.node) < 20)' 2>/dev/null && command -v npm)
WEB_SOURCES := $(shell find web/src web/test examples/kiosk -name '*.ts') $(wildcard web/tsconfig*.json)

.PHONY: demo docs kiosk web test pytest test-all lint lint-web stubs

demo: .venv/.runtime
	$(BIN)/veilmatch simulate --out report

# It starts the console too. Options go in KIOSK, as in: make kiosk KIOSK='--model-dir DIR'
kiosk: web .venv/.kiosk
	$(BIN)/python examples/kiosk/serve.py $(KIOSK)

web: web/build/.built

# The site is build/site/index.html.
docs: .venv/.dev
	$(BIN)/python -m tools.reference
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --quiet --strict

test: lint lint-web pytest

pytest: .venv/.dev $(if $(NPM),web)
	$(PYTEST) -m "not thorough"

test-all: lint lint-web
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

ifdef NPM
lint-web: .venv/.dev web
	cd web && npm run --silent lint
	$(BIN)/buf generate --template web/buf.gen.yaml --output build/web-stubs
	diff -r build/web-stubs/web/src/generated web/src/generated || { echo "The stubs do not match the protos: run 'make stubs'."; exit 1; }
else
lint-web:
	@echo "Skipped the types and the linter of web/: they need Node 20 or later, with npm."
endif

stubs: .venv/.dev $(if $(NPM),web/node_modules/.installed)
	rm -f $(STUBS)/*_pb2*
	$(call generate,src)
	$(if $(NPM),$(BIN)/buf generate --template web/buf.gen.yaml)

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
	touch $@ .venv/.runtime .venv/.kiosk

.venv/.kiosk: pyproject.toml | $(BIN)/python
	$(INSTALL) '.[console]'
	touch $@ .venv/.runtime

web/node_modules/.installed: web/package.json
	@test -n "$(NPM)" || { echo "The kiosk and web/ need Node 20 or later, with npm."; exit 1; }
	cd web && npm install --no-audit --no-fund --loglevel=error
	touch $@

web/build/.built: web/node_modules/.installed $(WEB_SOURCES)
	cd web && npm run --silent build && npm run --silent build:kiosk && npm run --silent build:test
	touch $@
