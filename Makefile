# PYTHON only installs uv, which then selects the interpreter that .python-version names.
PYTHON ?= python3
UV := .uv/bin/uv
BIN := .venv/bin

.PHONY: install demo test test-quick lint docs bench evaluate

install: .venv/.installed

demo: install
	$(BIN)/groundswell demo

# The test processes share the cores, so their idle threads must not spin.
test: install
	$(BIN)/python -m compileall -q groundswell resources assets pipeline
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick:
	$(MAKE) test ARGS='-m "not slow"'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m pipeline.reference docs/reference

evaluate: install
	$(BIN)/python -m benchmarks.evaluate $(ARGS)

bench: $(UV)
	$(UV) sync --frozen --all-extras --all-groups
	$(BIN)/python -m benchmarks $(ARGS)

.venv/.installed: pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --all-extras --inexact --compile-bytecode
	touch $@

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv
