PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Spark is a large download, and of no use without Java.
TEST_EXTRAS := test$(if $(shell command -v java),$(shell echo ,spark))

.PHONY: demo quick test lint bench

demo: $(VENV)/.base
	@$(BIN)/streamreg demo

# With a worker on each core, the threads of BLAS would only wait for each other.
quick: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m 'not slow and not server' $(ARGS)

test: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$(TEST_EXTRAS)]'
	@touch $@

$(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
