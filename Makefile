PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/.tools/node/bin:$(PATH)

.PHONY: run demo soak test lint peers conformance bench

run: .venv/installed
	@$(BIN)/python -m examples.run

test: .venv/development
	$(BIN)/python -m pytest -n 2 --dist loadfile --ignore tests/conformance

demo: .venv/development
	PATH="$(CURDIR)/$(BIN):$$PATH" nonstick check --start "nonstick serve examples/shop.py --port {port}" \
		--workflow examples/shop.check.toml --html build/check.html

soak: .venv/development
	$(BIN)/python -m soak

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: .venv/development peers
	$(BIN)/python -m pytest -n 2 tests/conformance

bench: .venv/development peers
	$(BIN)/python -m bench $(ONLY)

peers: .tools/mcp1/installed tests/peers/node_modules/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/development: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet --editable '.[all]' --requirement requirements-dev.txt
	@touch $@

.tools/mcp1/installed:
	$(PYTHON) -m venv .tools/mcp1
	.tools/mcp1/bin/pip install --quiet mcp==1.30.0
	@touch $@

tests/peers/node_modules/installed: tests/peers/package.json
	cd tests/peers && npm install --no-package-lock --no-audit --no-fund
	@touch $@
