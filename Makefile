# Each target sets up its own environment first. VENV and PYTHON choose where, and with what.
VENV ?= .venv
PYTHON ?= python3
BIN = $(VENV)/bin

.PHONY: example test test-long test-python test-networkx test-networkx-quick lint benchmark-quick benchmark

example: $(VENV)/has-kvgraph
	$(BIN)/kvgraph pagerank docs/examples/links.csv

# Three processes keep two cores busy, since many tests wait for a disk or a cluster.
test: $(VENV)/has-test
	KVGRAPH_QUICK=1 $(BIN)/python -m pytest -n 3 --dist loadfile -m "not long"

# The slow tests, and the property tests with all their examples.
test-long: $(VENV)/has-test
	$(BIN)/python -m pytest -n 3 --dist loadfile -m "long or hypothesis"

# What depends on Python's version. Give another with PYTHON, and a VENV of its own.
test-python: $(VENV)/has-test test-networkx-quick
	$(BIN)/python -m pytest -n 2 --dist loadfile tests/compiler tests/engine/test_times.py tests/test_docs.py

test-networkx: $(VENV)/has-test
	$(BIN)/python -m tests.nx_backend.conformance

test-networkx-quick: $(VENV)/has-test
	$(BIN)/python -m tests.nx_backend.conformance --quick

lint: $(VENV)/has-lint $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin
	$(BIN)/lint-imports

benchmark-quick: $(VENV)/has-test
	$(BIN)/python -m benchmarks quick

benchmark: $(VENV)/has-bench
	$(BIN)/python -m benchmarks full

$(VENV)/has-kvgraph: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/has-%: $(VENV)/has-kvgraph
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
