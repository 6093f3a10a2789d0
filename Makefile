PYTHON ?= python3
BIN := .venv/bin
# Compiling every module takes longer than installing it, and few are ever imported.
PIP := $(BIN)/python -m pip install --quiet --no-compile
NATIVE := $(shell find native -type f)
# One more than the cores, since many tests wait for a program that they started.
WORKERS ?= $(shell $(PYTHON) -c "import os; print(min(os.cpu_count() + 1, 8))")
OLD_CUPTI := $(if $(filter Linux,$(shell uname)),build/cupti/12.4 build/cupti/12.8)

# The tests start Python hundreds of times, and without cached bytecode each start compiles the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format clean

demo: .venv/installed
	$(BIN)/kernelsight demo

# Tests marked `gpu` run where there is one, and skip elsewhere.
test: lint $(OLD_CUPTI)
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses $(WORKERS) --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check --quiet
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(shell git ls-files '*.cpp' '*.cu' '*.cuh' '*.h')

.venv/installed: pyproject.toml $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) 'torch==2.13.0'
	$(PIP) --editable '.[cu13,ncu,torch,triton,corpus,learn,dev]'
	touch $@

# The tests load these beside CUPTI 13, which is in the environment.
build/cupti/%: | .venv/installed
	$(PIP) --no-deps --target $@ 'nvidia-cuda-cupti-cu12==$*.*'

clean:
	rm -rf .venv build dist demo.html
