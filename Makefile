PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: demo test lint check

demo: $(VENV)/has-verl
	$(BIN)/supertok run demo

test: $(VENV)/has-dev
	PATH="$(abspath $(BIN)):$$PATH" OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The linters, and the tests that need no model, host or browser.
QUICK := tests/config tests/grading tests/moves tests/reward tests/stopping tests/traces tests/vocab
check: lint
	$(MAKE) test ARGS="-q -m 'not slow and not exhaustive' $(QUICK)"

$(VENV)/has-verl: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.[verl]'
	touch $@

# The tests run vLLM's engine and OpenRLHF's classes on the CPU, which needs their wheels but not their CUDA stacks.
$(VENV)/has-dev: $(VENV)/has-verl $(wildcard tests/engine/*.txt)
	$(INSTALL) --editable '.[verl,trl,dev]' --requirement tests/engine/imports.txt
	for release in 0.5.0 0.7.1; do \
		$(BIN)/python -m pip install --no-deps --upgrade --target $(VENV)/old-verl/$$release verl==$$release || exit; \
	done
	$(INSTALL) --no-deps openrlhf --requirement tests/engine/without-dependencies.txt --editable tests/engine
	touch $@
