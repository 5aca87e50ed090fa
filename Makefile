PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-faults lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,photos,cells]'
	touch $@

demo: install
	$(BIN)/python examples/demo.py out/demo

# The tests use the real backbone, and may have no network.
.venv/backbone: .venv/installed
	HF_HUB_CACHE=.venv/hub $(BIN)/python -c 'from classpull.io import hub; hub.load_backbone(hub.DEFAULT_BACKBONE)'
	touch $@

test: .venv/backbone
	HF_HUB_CACHE=$(CURDIR)/.venv/hub OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-faults: install
	$(BIN)/pytest -m faults

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
