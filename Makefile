PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-bounds conformance lint docs bench

demo: .venv/has-product
	$(BIN)/bellmark compare blackjack --seed 0 --rows 10 --plot blackjack.png
	@echo "The picture is in blackjack.png"

test: .venv/has-test
	$(BIN)/python -m pytest -n 2 --dist worksteal

# Kernels check no bounds, so check them in the tests that exercise kernels. The cache does not
# tell the two kinds of code apart, so it goes to a directory of its own.
test-bounds: .venv/has-test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=build/bounds-checked $(BIN)/python -m pytest -n 2 --dist worksteal \
		tests/exact tests/experience tests/learning tests/model tests/test_robustness.py

# The conformance suite at length: more processes for each pair of choices, and more replications.
conformance: .venv/has-test
	BELLMARK_CONFORMANCE_ROUNDS=$${ROUNDS:-10} $(BIN)/python -m pytest -n 2 --dist worksteal tests/conformance

docs: .venv/has-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --keep-going docs build/site
	@echo "The manual starts at build/site/index.html"

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	for name in exact protocols scale sampling logs cut_logs difference control agents own_code unstored modelling attribution workers overheads; do $(BIN)/python benchmarks/$$name.py || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
