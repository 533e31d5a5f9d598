PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint benchmark

demo: $(READY)
	$(BIN)/python examples/digits.py

test: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/lit --succinct --verbose lit_tests
	$(BIN)/pytest --quiet --numprocesses auto

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright
	$(BIN)/lint-imports

benchmark: $(READY)
	$(BIN)/pip install --quiet --editable '.[benchmarks]'
	$(BIN)/python benchmarks/run.py

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
