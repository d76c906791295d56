PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint

demo: .venv/ready
	$(BIN)/python train.py

test: .venv/ready
	$(BIN)/pytest -q -n 2 --dist worksteal

test-long: .venv/ready
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# uv installs TensorFlow several times as fast as pip does.
.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv pip install -q --python .venv -e ".[dev]"
	touch $@
