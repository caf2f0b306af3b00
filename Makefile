PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench bench-accuracy bench-scale bench-gpu

demo: .venv/installed
	$(BIN)/satseg demo --out demo

test: .venv/installed
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

bench-accuracy: .venv/installed-bench
	$(BIN)/python -m benchmarks.accuracy

bench-scale: .venv/installed-bench
	$(BIN)/python -m benchmarks.scale

bench-gpu: .venv/installed
	$(BIN)/python -m benchmarks.gpu

.venv/installed-bench: .venv/installed
	$(BIN)/pip install --editable ".[bench]"
	touch $@

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
