.DEFAULT_GOAL := help
.PHONY: help demo lab test lint notebooks data study shadow replay report bench coverage mutants lock

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TAREBOOK := $(BIN)/tarebook
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c requirements.lock

help: ## List the commands
	@awk -F':.*## ' '/^[a-z-]+:.*## /{printf "  make %-10s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: $(VENV)/.core ## Run the whole loop on the sample, offline, and publish its reports
	$(TAREBOOK) demo

lab: $(VENV)/.all ## Open JupyterLab
	$(BIN)/jupyter lab

data: $(VENV)/.core ## Pull and snapshot the prices that the specs need
	$(TAREBOOK) data pull

study: $(VENV)/.core ## Study SPEC=name out of sample (DATA=path for your own prices)
	$(TAREBOOK) study $(or $(SPEC),momentum) $(if $(DATA),--data "$(DATA)")

shadow: $(VENV)/.all ## Run today's cycle for each enrolled spec
	$(TAREBOOK) shadow $(SPEC)

replay: $(VENV)/.core ## Replay every recorded day, or DATE=YYYY-MM-DD
	$(TAREBOOK) replay $(DATE)

report: $(VENV)/.all ## Publish this week's write-up, or that of WEEK=2026-W52
	$(TAREBOOK) report $(if $(WEEK),--week "$(WEEK)")

test: $(VENV)/.dev ## Run the tests and check the notebooks (offline, no keys)
	$(BIN)/pytest -q -n auto -m "not shared_data and not peers and not browser"

lint: $(VENV)/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(VENV)/.all ## Rerun the notebooks and save their outputs
	for notebook in notebooks/*.ipynb; do $(TAREBOOK) notebook $$notebook --in-place || exit 1; done

bench: $(VENV)/.peers ## Time tarebook beside vectorbt, bt, arch and pandas
	$(BIN)/python -m tests.benchmarks.bench $(WORKLOADS)

coverage: $(VENV)/.peers ## Run every test, and check how much of lib/ they reach (needs what .ci/run does)
	$(BIN)/pytest -q -n auto --cov --cov-report=term:skip-covered

mutants: $(VENV)/.dev ## See how many small faults the tests catch, in all or in PARTS="gate view"
	$(BIN)/python -m tests.mutants $(PARTS)

lock: $(BIN)/uv ## Pin the dependencies in requirements.lock
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --extra peers --universal \
		--python-version 3.11 --no-header --no-annotate -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.core: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) -e .
	@touch $@

$(VENV)/.all $(VENV)/.dev $(VENV)/.peers: $(VENV)/.%: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) -e ".[$*]"
	$(BIN)/python -m tarebook.harness.machine_code
	@touch $@ $(VENV)/.core
