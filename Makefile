PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check-install

demo: .venv/base
	$(BIN)/thingwatch demo

test: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

check-install:
	PYTHON=$(PYTHON) tests/check_install.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[train,serve,cluster,dev]" torch==2.14.1 torchvision==0.29.1
	touch $@
