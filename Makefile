PYTHON ?= python3
BIN = .venv/bin
INSTALL = $(BIN)/pip install --quiet --constraint requirements.lock --editable

.PHONY: deb demo test test-hosts lint lock

demo: .venv/installed
	$(BIN)/spamtune demo

test: .venv/installed-dev
	$(BIN)/pytest -n auto --dist worksteal

test-hosts: .venv/installed-dev # as root; HOSTS picks tests by name, as in HOSTS="milter or exim"
	$(BIN)/pytest tests/hosts -n auto --dist worksteal --durations=0 --durations-min=20 -k "$(HOSTS)"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

deb: # needs the packages that debian/control names under Build-Depends, and dpkg-dev
	dpkg-checkbuilddeps -I
	mkdir -p dist && rm -f dist/spamtune_*.deb
	debian/rules clean
	DEB_RULES_REQUIRES_ROOT=no debian/rules binary
	debian/rules clean

lock: # needs uv
	uv pip compile --quiet --all-extras --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" pyproject.toml -o requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) .
	$(BIN)/python -m compileall -q spamtune
	touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) '.[dev]'
	$(BIN)/python -m compileall -q spamtune
	touch $@
