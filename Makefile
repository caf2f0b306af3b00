PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint docs bench bench-accuracy bench-detection bench-scale bench-gpu

demo: .venv/installed
	$(BIN)/satseg demo --out demo

test: .venv/installed
	$(BIN)/pytest

test-slow: .venv/installed
	$(BIN)/pytest -m slow

docs: .venv/installed
	$(BIN)/mkdocs build

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

bench-accuracy: .venv/installed-bench
	$(BIN)/python -m benchmarks.accuracy

bench-detection: .venv/installed
	$(BIN)/python -m benchmarks.detection objects 10

bench-scale: .venv/installed-bench
	$(BIN)/python -m benchmarks.scale

bench-gpu: .venv/installed
	$(BIN)/python -m benchmarks.gpu

.venv/installed-bench: .venv/installed
	$(BIN)/pip install --editable ".[bench]"
	touch $@

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev,dask,onnx]"
	touch $@
