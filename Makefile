PYTHON ?= python3
BIN := .venv/bin
QUICK := tests/test_imports.py tests/descriptors/test_words.py tests/descriptors/test_layouts.py \
	tests/descriptors/test_tensor_map.py tests/tmem/test_allocation.py tests/tcgen05/test_refusals.py \
	tests/tcgen05/runtime/test_launch.py tests/tcgen05/sim/races tests/gemm/test_matmul.py tests/gemm/test_plans.py

.PHONY: demo quick test lint docs hooks

demo: .venv/.base  ## Run the Blackwell GEMM in the simulator
	$(BIN)/tcgen05-gemm run --shape 300,520,200 --backend sim --arch sm_100a

quick: .venv/.dev  ## Run the tests that matter for most changes, in about a minute
	$(BIN)/pytest -q -n auto $(QUICK)

test: .venv/.dev  ## Run every test: in the simulator, and on the GPU too when one fits
	$(BIN)/pytest -q -n auto

lint: .venv/.dev  ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.docs  ## Build the manual into build/site
	$(BIN)/mkdocs build

hooks: .venv/.dev  ## Run the linters before each commit and push
	$(BIN)/pre-commit install

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@ .venv/.base

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/.base
