PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/.tools/node/bin:$(PATH)

# The tests start hundreds of processes. Where bytecode may not be written, each would compile the source again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest
# More workers than cores, since much of a test's time is spent waiting. tests/conftest.py sets the order of the files.
WORKERS ?= 6
BY_FILE := --dist loadfile --no-loadscope-reorder
QUICK := $(addprefix tests/,auth client confirming console credentials database durable field handles inbound oauth operations outbound pages promises protocol server signin store)

.PHONY: run demo soak simulate hosts quick lowest test lint peers conformance bench

run: $(VENV)/installed
	@$(BIN)/python -m examples.run

quick: $(VENV)/development
	$(PYTEST) --quick -n $(WORKERS) --dist loadfile $(or $(ONLY),$(QUICK))

# The quick tests, on the lowest version that pyproject.toml allows of each library.
lowest: .tools/lowest/installed
	PYTHONDONTWRITEBYTECODE= .tools/lowest/bin/python -m pytest --quick -n $(WORKERS) --dist loadfile $(or $(ONLY),$(QUICK))

test: $(VENV)/development
	$(PYTEST) -n $(WORKERS) $(BY_FILE) --ignore tests/conformance $(ONLY)

demo: $(VENV)/development
	PATH="$(abspath $(BIN)):$$PATH" nonstick check --start "nonstick serve examples/shop.py --port {port} --access-log" \
		--workflow examples/shop.check.toml --html build/check.html
ifdef CONSOLE
	$(BIN)/python -m examples.console.demo
endif

soak: $(VENV)/development
	$(BIN)/python -m soak

hosts: $(VENV)/development peers
	$(BIN)/python -m hosts $(ONLY)

simulate: $(VENV)/development
	$(BIN)/python -m tests.simulation --operations 1000000 --processes 2

lint: $(VENV)/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.lint src

conformance: $(VENV)/development peers
	$(PYTEST) -n 2 tests/conformance

bench: $(VENV)/development peers
	$(BIN)/python -m bench $(ONLY)

peers: .tools/mcp1/installed tests/peers/node_modules/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/development: $(VENV)/installed requirements-dev.txt
	$(BIN)/pip install --quiet --editable '.[all]' --requirement requirements-dev.txt
	@touch $@

.tools/lowest/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv --clear .tools/lowest
	$(PYTHON) -m tests.lowest > .tools/lowest/requirements.txt
	.tools/lowest/bin/pip install --quiet --editable . --requirement .tools/lowest/requirements.txt
	@touch $@

.tools/mcp1/installed:
	$(PYTHON) -m venv .tools/mcp1
	.tools/mcp1/bin/pip install --quiet mcp==1.30.0
	@touch $@

tests/peers/node_modules/installed: tests/peers/package.json
	cd tests/peers && npm install --no-package-lock --no-audit --no-fund
	@touch $@
