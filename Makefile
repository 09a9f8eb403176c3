PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -rfEs -n 2 --dist loadfile
# The tested versions have no wheels for Python 3.15, which gets the newest ones instead.
PINS = $(shell $(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 15))' \
  && echo --constraint constraints.txt)

.PHONY: run test test-slow lint install chromium wheel docs tutorials reproduction

run: .venv/runnable
	$(BIN)/workbench serve

test: install chromium
	$(PYTEST) -m "not slow"

test-slow: install chromium
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: install
	$(BIN)/python .ci/check_wheel.py

# The manual as a site, in site/. A broken link fails it.
docs: install
	$(BIN)/python .ci/build_docs.py

# Reruns the tutorials at full size, and keeps their pictures.
tutorials: install chromium
	PLOTLY_RENDERER=png $(BIN)/python .ci/run_tutorials.py

# Renews the docs' tables on the papers and the findings, and leaves the figures in runs/figures.
reproduction: install
	$(BIN)/workbench figures --out runs/figures
	$(BIN)/python .ci/renew_tables.py runs/figures

install: .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "PFN Workbench needs Python 3.11 or newer, and $(PYTHON) is $$($(PYTHON) -V 2>&1)."; \
	  echo "Name another, as in: make run PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/runnable: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install $(PINS) --editable .
	touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install $(PINS) --editable '.[dev]'
	touch $@ .venv/runnable

# The browser tests drive the machine's own Chromium. Without one they are skipped, except in CI.
chromium:
	@[ -n "$$WORKBENCH_CHROMIUM" ] || command -v chromium || command -v chromium-browser || command -v google-chrome \
	|| { [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null \
	     && apt-get update -qq && apt-get install -y -qq chromium; } \
	|| echo "No Chromium found: install it, or set WORKBENCH_CHROMIUM, to run the browser tests."
