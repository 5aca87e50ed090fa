PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: install demo test test-cluster test-faults test-gpu lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,photos,cells]'
	touch $@

demo: install
	$(BIN)/python examples/demo.py out/demo

# The tests use the real backbone, and may have no network.
.venv/backbone: .venv/installed
	HF_HUB_CACHE=.venv/hub $(BIN)/python -c 'from classpull.io import hub; hub.load_backbone(hub.DEFAULT_BACKBONE)'
	touch $@

TEST := HF_HUB_CACHE=$(CURDIR)/.venv/hub OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test: .venv/backbone
	$(TEST)

test-cluster: .venv/backbone
	$(TEST) -m cluster

test-faults: install
	$(TEST) -m faults

# It needs no Ray, so without a .venv it takes any Python that has the other dependencies.
test-gpu:
	PYTHONPATH=distributed:$$PYTHONPATH $(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m pytest --noconftest -s -m gpu tests/test_gpu.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
