PYTHON ?= python3
BIN := .venv/bin
CLIENTS := @anthropic-ai/claude-code @openai/codex opencode-ai

.PHONY: run demo test lint bench

run: .venv/installed
	$(BIN)/keepwarm run $(ARGS)

demo: .venv/installed
	$(BIN)/keepwarm demo

test: .venv/installed-dev .clients/installed
	$(BIN)/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev .clients/installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("keepwarm needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch .venv/installed $@

# The real clients that end-to-end tests drive. Without them those tests skip, except under CI.
.clients/installed:
	@if command -v npm >/dev/null && npm install --prefix .clients --ignore-scripts --no-audit --no-fund $(CLIENTS); \
	then touch $@; else echo "npm is missing or failed, so the tests that drive real clients will be skipped"; fi
