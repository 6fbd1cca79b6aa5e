PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-fast check-install

demo: .venv/base
	$(BIN)/thingwatch demo

test: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# Traffic on the base install, with no PyTorch.
test-fast: .venv-fast/ready
	.venv-fast/bin/pytest tests/core tests/intel tests/traffic tests/cli/test_traffic_commands.py

check-install:
	PYTHON=$(PYTHON) tests/check_install.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[train,firmware,serve,cluster,dev]" torch==2.14.1 torchvision==0.29.1
	touch $@

.venv-fast/ready: pyproject.toml
	$(PYTHON) -m venv .venv-fast
	.venv-fast/bin/pip install --quiet --editable . dnspython hypothesis pytest
	touch $@
