PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint

demo: .venv/ready
	$(BIN)/python train.py

test: .venv/ready
	$(BIN)/pytest -q -n 2

test-long: .venv/ready
	$(BIN)/pytest -q -n 2 -m slow

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
