PYTHON ?= python3
BIN := .venv/bin
LOCKS := pipelines/gatecast/locks

.PHONY: install demo test test-long lint locks reference wheel

install: .venv/installed

# The runtimes join the development environment so that tests can build and open models.
.venv/installed: pyproject.toml $(LOCKS)/runtimes.txt $(LOCKS)/openvino.txt
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--editable . --group dev --requirements $(LOCKS)/runtimes.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--no-deps $$(grep ^openvino== $(LOCKS)/openvino.txt)
	touch $@

demo: install
	$(BIN)/python configs/demo/photographs.py .demo/photographs
	$(BIN)/gatecast run configs/resnet18.yaml --target onnx-int8 --target best
	$(BIN)/gatecast run configs/efficientnet-b0.yaml
	$(BIN)/gatecast run configs/minilm.yaml --target onnx-dynamic

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --durations 10

test-long: install
	$(BIN)/pytest -m long --numprocesses 2 --dist loadfile --durations 10

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: install
	$(BIN)/uv build --quiet --wheel

reference: install
	$(BIN)/gatecast schema > docs/gatecast.schema.json
	$(BIN)/gatecast schema --markdown > docs/reference.md

# Keeps the pinned versions where it can. `make locks UPGRADE=--upgrade` moves them on.
locks: install
	$(BIN)/python -m gatecast.locks $(UPGRADE)
