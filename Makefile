PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-quick lint bench scale photos

# The baseline beside OMADA on scikit-learn's digits, offline.
demo: .venv/base
	$(BIN)/omada compare --config=configs/digits.py --methods base,omada --seeds 1 --workdir runs/demo

test: .venv/dev
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-quick: .venv/dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m 'not slow'

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Against PyTorch; writes runs/bench.json. Install the build of torch that you want first.
bench: .venv/base
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python -m benchmarks.run

# Whole runs: growth, time to the first step and the dry run's error; writes runs/scale.json.
scale: .venv/base
	$(BIN)/python -m benchmarks.scale

# Against a PyTorch script, on the sets in SETS; writes runs/photos.json. See docs/photos.md.
photos: .venv/base
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python -m benchmarks.photos $(SETS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: setup.py | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: setup.py constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/base
