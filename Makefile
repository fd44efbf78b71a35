PYTHON ?= python3
BIN := .venv/bin

ifeq ($(OS),Windows_NT)
$(error evolvesim does not run on Windows itself. Use WSL: run `wsl --install`, and work there)
endif

.PHONY: run test test-all lint manual reference gpu-check study study-intents study-qaedit study-counterfact study-qa setup lock

run: setup
	@$(BIN)/python sim/run.py $(ARGS)

# The flag keeps the order of tests/conftest.py, in which tests/distributed starts first.
test: setup
	$(BIN)/python -m pytest -n 2 --no-loadscope-reorder -m "not slow" $(ARGS)

test-all: setup
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manual: setup
	$(BIN)/mkdocs $(or $(ARGS),build)

reference: setup
	$(BIN)/python -m scripts.reference

# It installs nothing, so that it also runs where there is no network.
gpu-check:
	$(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu.gpu_check $(ARGS)

STUDY := $(if $(DATA),data.dir="$(DATA)")

study: setup
	$(BIN)/python -m benchmarks.study.pages

study-counterfact: STUDY += data.facts="$(or $(DATA),.)/counterfact/counterfact-edit.json.gz"
study-intents study-qa study-qaedit study-counterfact: study-%: setup
	$(BIN)/python -m benchmarks.study $* $(STUDY) $(ARGS)

setup: .venv/installed

# The package holds a copy of examples/.
.venv/installed: pyproject.toml requirements.lock $(wildcard examples/*.*)
	@$(PYTHON) scripts/install.py
	@touch $@

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml $(ARGS)
