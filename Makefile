PYTHON ?= python3
BIN := .venv/bin

RECIPES := pairs stock grounding everyday cifar10 cifar100 birds skin scenes family shortcut validation paper audits corrections reasons

.PHONY: run test unit benchmark $(RECIPES)

run: .venv/with-heic
	$(BIN)/fvlc serve $(ARGS)

test: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.chromium
	$(BIN)/python -m compileall -q fvlc_core dashboard
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

unit: .venv/with-test
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/unit $(ARGS)

benchmark: .venv/with-benchmark
	$(BIN)/python -m tests.chromium
	$(BIN)/python -m benchmarks.speed

$(RECIPES): .venv/with-recipes
	$(BIN)/python -m recipes.$@ $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("FVLC Studio needs Python 3.15 or newer: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[heic,$*]'
	touch $@
