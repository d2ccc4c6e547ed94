# `make run` and `make test` each do all set-up. Another torch: make run TORCH=torch==2.11.0
PYTHON ?= python$(shell cat .python-version)
TORCH ?= torch==2.16.0
BIN := .venv/bin
# uv installs torch's CUDA libraries in a quarter of pip's time.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python '$(TORCH)' --editable
# Without cached bytecode, every worker and every test's subprocess would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint bench

run: .venv/app
	$(BIN)/convlab app $(ARGS)

test: .venv/dev .venv/browser
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow' $(ARGS)

test-slow: .venv/dev .venv/browser
	$(BIN)/pytest -n 2 -m slow $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev .venv/browser
	$(BIN)/python -m benchmarks $(ARGS)

.venv/app: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(INSTALL) .
	touch $@

.venv/dev: .venv/app
	$(INSTALL) '.[dev]'
	touch $@

# The browser tests use the Chromium on PATH, or else Playwright's own.
.venv/browser: .venv/dev
	command -v chromium-headless-shell || command -v chromium || command -v chromium-browser \
	  || command -v google-chrome \
	  || { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq -y chromium-headless-shell; } \
	  || $(BIN)/playwright install chromium
	touch $@
