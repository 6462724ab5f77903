PYTHON ?= python3
BIN := .venv/bin
# Set this to get torch from another index, such as PyTorch's CPU-only one.
TORCH_INDEX ?=

# Set this to try the other floors with another version of torch.
FLOOR_TORCH ?=
FLOORS := build/floors

.PHONY: demo test types behaviour test-cuda floors setup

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

# Try the lowest versions that pyproject.toml allows, in a venv of their own.
floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	grep -oE '"[a-z0-9-]+>=[0-9.]+' pyproject.toml | tr -d '"' \
		| sed -e 's/>=/==/' $(if $(FLOOR_TORCH),-e 's/^torch==.*/torch==$(FLOOR_TORCH)/') > $(FLOORS)/floors.txt
	$(if $(TORCH_INDEX),$(FLOORS)/bin/pip install --constraint $(FLOORS)/floors.txt --index-url $(TORCH_INDEX) torch)
	$(FLOORS)/bin/pip install --quiet --no-compile --constraint $(FLOORS)/floors.txt --editable '.[bench,heif,ray,video]' \
		hypothesis pytest
	$(FLOORS)/bin/pytest tests/agents/test_checkpoints.py tests/memory/test_photo*.py tests/test_pictures.py

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(BIN)/pip install --constraint constraints.txt --index-url $(TORCH_INDEX) torch)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,bench,heif,onnx,ray,video]'
	touch $@
