PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH := .venv-bench
INSTALLED := $(VENV)/.installed

export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: help install demo test lint format wheel-check bench pins

help:  ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED)  ## make the environment, with the pinned versions

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[sweeps,dev]"
	touch $@

demo: install  ## solve a first equation
	$(BIN)/ucde train method=flipout ode=exp_decay

test: install  ## run the tests on every core
	$(BIN)/pytest --numprocesses auto --dist worksteal

lint: install  ## check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: install  ## format the code and sort its imports
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

wheel-check: install  ## build the wheel and run it outside the checkout
	scripts/check_wheel.sh $(BIN)/python

bench: install $(BENCH)/.installed  ## measure beside the peers; takes about an hour, on an idle machine
	$(BENCH)/bin/python scripts/bench/neural.py ode
	$(BENCH)/bin/python scripts/bench/neural.py integral
	$(BENCH)/bin/python scripts/bench/neural.py integral 3 1e-6
	$(BENCH)/bin/python scripts/bench/neural.py pde 1
	$(BENCH)/bin/python scripts/bench/neural.py epoch
	$(BENCH)/bin/python scripts/bench/variational.py
	$(BENCH)/bin/python scripts/bench/filter.py
	$(BENCH)/bin/python scripts/bench/quadrature.py
	$(BENCH)/bin/python scripts/bench/shapes.py
	$(BIN)/python scripts/bench/inputs.py
	$(BIN)/python scripts/bench/fits.py
	$(BENCH)/pymc/bin/python scripts/bench/fits_pymc.py
	$(BIN)/python scripts/bench/tables.py
	$(BIN)/python scripts/bench/commands.py

# bayesian-torch asks for torchvision, which its layers do not use.
$(BENCH)/.installed: scripts/bench/requirements.txt constraints.txt
	test -x $(BENCH)/bin/python || $(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet $$(grep '^torch==' constraints.txt) --editable . --requirement $<
	$(BENCH)/bin/pip install --quiet --no-deps bayesian-torch==0.5.0
	$(PYTHON) -m venv $(BENCH)/pymc
	$(BENCH)/pymc/bin/pip install --quiet pymc==5.28.5 nutpie==0.16.8 arviz==0.23.4
	touch $@

pins:  ## pin the versions that are installed now
	{ head -n 1 constraints.txt; $(BIN)/pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//'; } > constraints.new
	mv constraints.new constraints.txt
