PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Set this to get torch from another index, such as PyTorch's CPU-only one.
TORCH_INDEX ?=

.PHONY: demo test types behaviour test-cuda setup

demo: setup
	$(BIN)/reconmem train --eval-every 10000

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs=2 --output-sync --no-print-directory types behaviour

types:
	$(BIN)/mypy -p reconmem

behaviour:
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

test-cuda: setup
	$(BIN)/pytest -m cuda tests/test_cuda.py

setup: .venv/.installed

.venv/.installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(BIN)/pip install --constraint constraints.txt --index-url $(TORCH_INDEX) torch)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,bench,heif,onnx,ray,video]'
	touch $@
