PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-model soak bench setup bundle browser lint

demo: setup
	$(BIN)/chat-nb demo

test: setup browser lint
	npm test
	$(BIN)/pytest -q -n 2 --dist loadfile

# A real model: llama.cpp from conda-forge (it needs micromamba) and SmolLM2-135M.
test-model: setup browser
	$(BIN)/python -m tests.real_model.prepare
	$(BIN)/pytest -q -s tests/real_model/check_*.py

soak: setup
	CHAT_NB_KILLS=200 $(BIN)/pytest -q -n 2 tests/recovery/test_kill.py

bench: setup browser
	for name in stop drawing throughput timeline store tree; do \
	  $(BIN)/python -m tests.benchmarks.$$name || exit; done

setup: .venv/installed bundle

.venv/installed: pyproject.toml node_modules/.package-lock.json
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q --python $(BIN)/python -e . --group dev
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund

bundle: node_modules/.package-lock.json
	npm run build

# The tests take Chromium from PATH, and otherwise Playwright's own copy.
browser: .venv/installed
	@command -v chromium >/dev/null \
	  || { [ "$$(id -u)" = 0 ] && grep -qx ID=debian /etc/os-release \
	       && apt-get update -qq && apt-get install -y -qq chromium fonts-dejavu-core; } \
	  || $(BIN)/playwright install --with-deps chromium

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run lint
