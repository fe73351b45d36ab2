PYTHON ?= python$(file <.python-version)
# `make TARGET PY=python3` uses an environment that is ready, and installs nothing.
PY := .venv/bin/python
DATA := $(or $(SENONE_TEST_DATA),../shared/data)
SENONE := $(PY) -m senone
installed = $(if $(filter .venv/%,$(PY)),.venv/$(1).installed)

# `make install CUDA=cu126` takes another build of torch. Default: the one for this machine's GPUs.
CUDA ?= $(shell $(PYTHON) -I senone/models/builds.py)
# Builds for CUDA 12 have ended.
TORCH = $(if $(filter cu12%,$(CUDA)),torch==2.13.0,$(shell grep '^torch==' constraints.txt))

.PHONY: install demo quick test lint soak gpu-check

take_torch = $(foreach build,$(CUDA),$(PY) -m pip install -q $(TORCH)+$(build) \
    --index-url https://download.pytorch.org/whl/$(build))

install: $(call installed,all)
	$(take_torch)

demo: $(call installed,base)
	$(SENONE) shard data=synthetic synthetic.hours=0.08 out=demo/shards overwrite=true
	$(SENONE) train data=demo/shards run=demo/run epochs=1 cluster.workers=2 cluster.gpus=0
	@echo "That was synthetic speech with 10,000 states, where guessing costs 9.2 nats a frame."
	@echo "The curves are in demo/run/report.html."

quick: $(call installed,dev)
	$(PY) -m pytest -n 2 --dist loadgroup -m 'not slow'

test: $(call installed,dev)
	$(PY) -m pytest -n 2 --dist loadgroup

lint: $(call installed,dev)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) -c 'from importlinter.cli import lint_imports_command as lint; lint()'

soak: $(call installed,dev)
	$(PY) -m tests.soak 1000

gpu-check: $(call installed,dev)
	rm -rf gpu-check
	$(PY) -m tests.gpu_check gpu-check $(DATA)

.venv/%.installed: pyproject.toml constraints.txt .python-version
	$(PY) -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(take_torch)
	grep -v '^torch==' constraints.txt >.venv/constraints.txt
	$(PY) -m pip install -q -c .venv/constraints.txt $(TORCH) -e '.$(if $(filter base,$*),,[$*])'
	touch $@
