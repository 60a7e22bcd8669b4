# For Linux and macOS. docs/install.md has the commands to use on Windows.
BIN := .venv/bin
SUITABLE = -c 'import sys; sys.exit(sys.version_info < (3, 11))' >/dev/null 2>&1
IDENTITY = -c 'import os, sys; print(sys.version, os.path.realpath(sys.base_prefix))' 2>/dev/null
# `python3` is too old on macOS and Ubuntu 22.04. Unless PYTHON is given, the first of these that
# will do is taken, so a sound .venv stays.
CANDIDATES = $(BIN)/python python3 python3.14 python3.13 python3.12 python3.11 python
PYTHON ?= $(shell for name in $(CANDIDATES); do $$name $(SUITABLE) && echo $$name && break; done)

.PHONY: demo test test-all test-quick test-oldest lint docs bench scale photos tpu-check gpu-check always

# Five rows on 100 digits, offline: docs/results.md says what they show. Two processes share them.
DEMO = $(BIN)/omada compare --config=few_digits:std_aug=true --workdir runs/demo --methods
BASELINES = std_aug,std_aug+augment.warp=0.4
OURS = omada_plus,omada_plus+attack.images=blend
demo: .venv/base
	@mkdir -p runs/demo
	$(DEMO) omada,$(BASELINES) > runs/demo/omada.log 2>&1 & \
	$(DEMO) $(OURS) > /dev/null; status=$$?; wait; exit $$status
	$(DEMO) $(BASELINES),omada,$(OURS)
	@echo "std_aug is the baseline. omada_plus also warps its images, so judge it against the baseline"
	@echo "with the warp, and against its control, which has pixel blends in place of decoded images."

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

# The manual, in build/site. A broken link, or a page that mkdocs.yml lacks, fails it.
docs: .venv/dev
	$(BIN)/mkdocs build --strict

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

# Checked every time, but touched only when .venv is made, so that nothing is installed twice.
.venv/pyvenv.cfg: always
	@$(PYTHON) $(SUITABLE) || { \
	  echo "error: omada-jax needs Python 3.11 or newer. Tried: $(or $(PYTHON),$(CANDIDATES))." >&2; \
	  echo "Install one, and if need be name it: make demo PYTHON=python3.12" >&2; exit 1; }
	@if [ "$$($(PYTHON) $(IDENTITY))" != "$$($(BIN)/python $(IDENTITY))" ]; then \
	  echo "Making a new .venv with $(PYTHON)"; $(PYTHON) -m venv --clear .venv; \
	elif [ ! -x $(BIN)/pip ]; then $(PYTHON) -m venv .venv; fi

.venv/base: setup.py .venv/pyvenv.cfg
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: setup.py constraints.txt .venv/pyvenv.cfg
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/base

.venv/gpu: .venv/dev
	@command -v nvidia-smi >/dev/null || { echo "error: gpu-check needs an NVIDIA GPU." >&2; exit 1; }
	$(BIN)/pip install -q -c constraints.txt -e '.[cuda,bench]'
	touch $@

# Apart from the rest, since with libtpu installed every start of JAX looks for a TPU.
.venv/tpu/installed: setup.py constraints.txt .venv/pyvenv.cfg
	$(BIN)/python -m venv --clear .venv/tpu
	.venv/tpu/bin/pip install -q -c constraints.txt -e '.[tpu]'
	touch $@

.venv/oldest/installed: setup.py .venv/pyvenv.cfg
	$(BIN)/python -m venv --clear .venv/oldest
	sed -n 's/^ *"\([a-z-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.py >.venv/oldest/lowest.txt
	.venv/oldest/bin/pip install -q -c .venv/oldest/lowest.txt -e '.[test]'
	touch $@
