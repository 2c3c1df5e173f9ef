PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PYTEST := $(BIN)/pytest --numprocesses auto --compute-unit-kind all

.PHONY: demo test lint conformance bench

demo: $(READY)
	$(BIN)/corelane units
	$(BIN)/corelane check examples/running_average.py:build --calls 3

test: $(READY)
	$(PYTEST)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every OpInfo sample in every dtype; rewrites docs/op-support.md.
conformance: $(READY)
	$(PYTEST) tests/conformance --every-sample --support-table docs/op-support.md

bench: $(READY)
	$(BIN)/python -m benchmarks.cpu_speed

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
