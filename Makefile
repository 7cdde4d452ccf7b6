PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALL ?= "$(BIN)/python" -m pip --quiet --disable-pip-version-check install --no-compile
export PATH := $(BIN):$(PATH)
unexport PYTHONDONTWRITEBYTECODE # Tests start many processes, and each would compile the package again.

.PHONY: demo test lint bench judge-local generate lock redis

demo: .venv/.runtime redis ## Run Toolwatch beside an example agent; ARGS adds flags
	"$(BIN)/toolwatch" demo $(ARGS)

test: .venv/.dev redis ## Run the tests; those that need a missing program or data set are skipped
	"$(BIN)/pytest" --numprocesses=4 --dist=loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/.dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" --strict
	"$(BIN)/lint-imports" --no-cache

bench: .venv/.dev redis ## Measure speed and memory; ARGS=--help lists the choices
	"$(BIN)/python" -m bench.pipeline $(ARGS)

judge-local: .venv/.dev ## Judge a few runs with a small local model; downloads about 4 GB
	bench/local_model.sh $(ARGS)

generate: .venv/.dev ## Rewrite the alert rules, dashboards and chart schema from their sources
	"$(BIN)/python" -m deploy.generate

lock: ## Pin the dependencies again; needs uv
	uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate \
		pyproject.toml --all-extras -o requirements.txt
	uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate \
		pyproject.toml --all-extras --group dev --constraint requirements.txt -o requirements-dev.txt
	uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate \
		--group sidecar --constraint requirements.txt -o requirements-sidecar.txt
	echo hatchling | uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate \
		- -o requirements-build.txt

redis: | .venv/pyvenv.cfg
	@scripts/install-redis

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed; try: make PYTHON=python3.12")'
	@echo "Creating the Python environment in .venv"
	@$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.runtime: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	@echo "Installing Toolwatch and its pinned dependencies; this takes a minute or two"
	@$(INSTALL) --require-hashes --no-deps -r requirements.txt
	@$(INSTALL) --no-deps --editable .
	@touch $@

.venv/.dev: requirements-dev.txt .venv/.runtime
	@echo "Installing the test tools"
	@$(INSTALL) --require-hashes --no-deps -r requirements-dev.txt
	@touch $@
