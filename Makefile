PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all test-quick test-oldest lint bench scale photos tpu-check gpu-check

# A baseline, the paper's OMADA and ours on 100 digits, offline. Two processes share the runs.
DEMO = $(BIN)/omada compare --config=few_digits:std_aug=true --workdir runs/demo --methods
demo: .venv/base
	@mkdir -p runs/demo
	$(DEMO) omada > runs/demo/omada.log 2>&1 & \
	$(DEMO) std_aug,omada_plus > /dev/null; status=$$?; wait; exit $$status
	$(DEMO) std_aug,omada,omada_plus

test: .venv/dev
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder -m 'not extended'

test-all: .venv/dev
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-quick: .venv/dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m 'not slow'

# The quick tests, on the lowest version of each library that setup.py gives one for.
test-oldest: .venv/oldest/installed
	.venv/oldest/bin/pytest -q -n 2 --dist loadfile -m 'not slow'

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

# Compiles each phase for a v5e pod, on Linux with no TPU; writes runs/tpu.json.
tpu-check: .venv/tpu/installed
	.venv/tpu/bin/python -m benchmarks.tpu $(if $(CASES),--only $(CASES))

# Tests, benchmarks and a real comparison on one GPU; writes runs/gpu. PART=NAME runs one part.
gpu-check: .venv/gpu
	PYTHON=$(BIN)/python launch/gpu_check.sh $(if $(PART),--part=$(PART)) $(if $(DATA),--source=$(DATA))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: setup.py | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: setup.py constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/base

.venv/gpu: .venv/dev
	@command -v nvidia-smi >/dev/null || { echo "error: gpu-check needs an NVIDIA GPU." >&2; exit 1; }
	$(BIN)/pip install -q -c constraints.txt -e '.[cuda,bench]'
	touch $@

# Apart from the rest, since with libtpu installed every start of JAX looks for a TPU.
.venv/tpu/installed: setup.py constraints.txt | $(BIN)/python
	$(PYTHON) -m venv .venv/tpu
	.venv/tpu/bin/pip install -q -c constraints.txt -e '.[tpu]'
	touch $@

.venv/oldest/installed: setup.py | $(BIN)/python
	$(PYTHON) -m venv .venv/oldest
	sed -n 's/^ *"\([a-z-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.py >.venv/oldest/lowest.txt
	.venv/oldest/bin/pip install -q -c .venv/oldest/lowest.txt -e '.[test]'
	touch $@
