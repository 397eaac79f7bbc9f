VERSION := $(shell cat $(dir $(lastword $(MAKEFILE_LIST))).python-version)
IS_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(VERSION)."))' 2>/dev/null
PYTHON ?= python$(VERSION) python3 python
BIN := .venv/bin

.PHONY: run demo test lint venv

run: .venv/.installed
	$(BIN)/python -m adapt.run

demo: .venv/.installed
	$(BIN)/python -m demos.app

test: .venv/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A .venv that is absent, of another Python or without its interpreter is made afresh.
ifeq ($(shell $(BIN)/python $(IS_VERSION) && echo sound),)
.venv/.installed .venv/.installed-dev: venv
endif

venv:
	@for python in $(PYTHON); do \
	  if $$python $(IS_VERSION); then exec $$python -m venv --clear .venv; fi; \
	done; \
	echo "Straightflow needs Python $(VERSION). Install it, or name it: make PYTHON=/path/to/python" >&2; \
	exit 1

.venv/.installed: pyproject.toml
	@test -x $(BIN)/pip3 || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip install -e .
	touch $@

.venv/.installed-dev: pyproject.toml
	@test -x $(BIN)/pip3 || $(BIN)/python -m ensurepip
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@ .venv/.installed
