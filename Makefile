PYTHON ?= python3
BIN := .venv/bin
BUILT := .venv/.built
PLUGINS := $(dir $(wildcard plugins/*/pyproject.toml))
RUST_SOURCES := Cargo.toml $(shell find rust -type f)

export PYO3_PYTHON := $(abspath $(BIN)/python)
export MATURIN_NO_MISSING_BUILD_BACKEND_WARNING := 1

.PHONY: build demo inbox test lint docs bench fuzz dist

build: $(BUILT)

demo: $(BUILT)
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/demo/run.sh

inbox: $(BUILT)
	@$(BIN)/python examples/demo/inbox.py

test: lint
	cargo test --locked --quiet -p phase-memory-core
	PHASE_MEMORY_BACKEND=rust $(BIN)/pytest -q
	PHASE_MEMORY_BACKEND=python $(BIN)/pytest -q
	$(BIN)/pytest -q plugins

lint: $(BUILT) .venv/.plugins
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	cargo fmt --check
	cargo clippy --locked --quiet --all-targets -- -D warnings
	$(BIN)/python -m scripts.reference --check
	$(BIN)/mkdocs build --strict

docs: $(BUILT)
	$(BIN)/python -m scripts.reference
	$(BIN)/mkdocs build --strict

bench: .venv/.peers
	$(BIN)/python benches/headline.py
	@for bench in benches/bench_*.py; do $(BIN)/python $$bench || exit 1; done

fuzz: $(BUILT)
	$(BIN)/pip install --quiet --group fuzz
	fuzz/run

dist: .venv/.installed
	rm -rf dist
	$(BIN)/maturin build --release --locked --quiet --out dist
	$(BIN)/maturin sdist --out dist
	PHASE_MEMORY_PURE=1 $(BIN)/python -m build --quiet --wheel --no-isolation

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet --group dev
	@touch $@

$(BUILT): .venv/.installed $(RUST_SOURCES)
	PIP_QUIET=1 VIRTUAL_ENV="$(abspath .venv)" $(BIN)/maturin develop --release --quiet
	@touch $@

.venv/.plugins: $(addsuffix pyproject.toml,$(PLUGINS)) | $(BUILT)
	$(BIN)/pip install --quiet $(addprefix --editable ,$(PLUGINS))
	@touch $@

.venv/.peers: $(BUILT) .venv/.plugins
	$(BIN)/pip install --quiet --group bench --group bench-scrub
	@touch $@
