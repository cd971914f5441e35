PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs

demo: .venv/.runs
	$(BIN)/bnscale simulate --variables 15 --degree 3 --rows 2000 --out results/demo.parquet --overwrite
	$(BIN)/bnscale run configs/demo.yaml --overwrite
	$(BIN)/bnscale evaluate results/demo results/demo.truth.tsv --edges

test: .venv/.develops
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.develops
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.develops
	$(BIN)/python -m docs.generate_api

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runs: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.develops: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
