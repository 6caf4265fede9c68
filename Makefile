PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed  ## Run the Blackwell GEMM in the simulator
	$(BIN)/tcgen05-gemm run --shape 300,520,200 --backend sim --arch sm_100a

test: .venv/installed  ## Run every test: in the simulator, and on the GPU too when one fits
	$(BIN)/pytest -q -n auto

lint: .venv/installed  ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
