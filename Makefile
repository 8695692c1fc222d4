PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: demo test lint

demo: $(VENV)/has-verl
	$(BIN)/supertok run demo

test: $(VENV)/has-dev
	PATH="$(abspath $(BIN)):$$PATH" pytest $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/has-verl: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[verl]'
	touch $@

# The tests drive vLLM's own batch and sampler on the CPU, which needs its wheel but not its CUDA stack.
$(VENV)/has-dev: $(VENV)/has-verl tests/vllm-imports.txt
	$(INSTALL) --editable '.[verl,trl,dev]' --requirement tests/vllm-imports.txt
	$(INSTALL) --no-deps vllm
	touch $@
