# `make run` trains and tests a model; `make test` runs the tests. Each sets up .venv first.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
BACKENDS := tensorflow jax torch

.PHONY: run test test-all lint docs benchmark $(BACKENDS:%=test-%)

run: .venv/installed
	$(BIN)/keras-densenet train $(ARGS)

test: .venv/installed-dev
	$(MAKE) --jobs=3 --output-sync --keep-going --no-print-directory $(BACKENDS:%=test-%)

# Also the slow tests, every backend for each test that can depend on one, and XLA's usual optimisations.
test-all: .venv/installed-dev
	JAX_DISABLE_MOST_OPTIMIZATIONS=0 $(MAKE) --no-print-directory test ARGS='--all $(ARGS)'

# TensorFlow also takes the tests that need only one backend, so alone it would finish long after the others.
test-tensorflow: WORKERS := --numprocesses=2 --dist=loadfile
$(BACKENDS:%=test-%): test-%: .venv/installed-dev
	KERAS_BACKEND=$* $(BIN)/python -m pytest -q -p no:cacheprovider $(WORKERS) $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python docs/make_api.py

benchmark: .venv/installed-dev .venv-torchvision/installed
	$(BIN)/python -m benchmarks $(ARGS)

# torchvision pins its own torch, so it gets an environment of its own. OpenVINO and NNCF must not report usage.
.venv-torchvision/installed:
	$(PYTHON) -m venv .venv-torchvision
	.venv-torchvision/bin/pip install --quiet torchvision onnx onnxruntime openvino nncf
	.venv-torchvision/bin/pip uninstall --quiet --yes openvino-telemetry
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[demo]'
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[jax,torch,onnx,litert,dicom,demo,dev]'
	touch $@ .venv/installed
