PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint study setup

run: setup
	@$(BIN)/python sim/run.py $(ARGS)

test: setup
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

STUDY := data.split_by=context $(if $(DATA),data.dir="$(DATA)")

study: setup
	$(BIN)/evolvesim compare --config benchmarks/study/tuning.yaml --out runs/study-tuning $(STUDY)
	$(BIN)/python -m benchmarks.study.collect runs/study-tuning docs/study/tuning.csv
	$(BIN)/evolvesim compare --config study --out runs/study $(STUDY)
	$(BIN)/python -m benchmarks.study.collect runs/study docs/study/runs.csv
	$(BIN)/python -m benchmarks.study.tables

setup: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	@echo "Installing into .venv; the first time takes a few minutes."
	@$(PYTHON) -m venv .venv
	@DS_BUILD_OPS=0 $(BIN)/pip install -e '.[dev]' > .venv/install.log 2>&1 || { tail -n 30 .venv/install.log; exit 1; }
	@touch $@
