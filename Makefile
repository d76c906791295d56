PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-processes lint

demo: .venv/ready
	$(BIN)/python train.py

test: .venv/ready
	$(BIN)/pytest -q -n 2

test-processes: .venv/ready
	$(BIN)/pytest -q -m multiprocess

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
