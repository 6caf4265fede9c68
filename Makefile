PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.base  ## Run the Blackwell GEMM in the simulator
	$(BIN)/tcgen05-gemm run --shape 300,520,200 --backend sim --arch sm_100a

test: .venv/.dev  ## Run every test: in the simulator, and on the GPU too when one fits
	$(BIN)/pytest -q -n auto

lint: .venv/.dev  ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.base
