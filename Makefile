PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(sort $(shell find app common model rasters -type f ! -name '*.pyc'))

.PHONY: demo test test-install lint benchmark benchmark-gpu install lock

demo: install
	$(BIN)/masksdm demo

# Two processes share the cores, on which OpenMP's threads would spin while waiting for each other.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-install: install
	$(BIN)/pytest -m install

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python benchmarks/engine.py

benchmark-gpu: benchmark
	$(BIN)/python benchmarks/gpu.py

# A strict editable install links each file, so it is redone when files come or go.
install: .venv/dependencies
	@if [ "$(SOURCES)" != "$$(cat build/sources 2>/dev/null)" ]; then \
		echo "Installing masksdm" && \
		$(BIN)/pip install --quiet --no-deps --editable . --config-settings editable_mode=strict && \
		echo "$(SOURCES)" > build/sources; \
	fi

.venv/dependencies: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	rm -f build/sources
	touch $@

# Pins the newest versions that pyproject.toml allows. Edit the pins of torch and Triton by hand:
# Triton's must be the version that the CUDA build of that torch requires.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet "$$(grep '^torch==' requirements.lock)" '.[dev]'
	build/lock/bin/pip freeze --exclude masksdm | sed 's/+.*//' \
		| grep -Ev '^(nvidia-|cuda-|triton)' > build/lock/pins
	grep '^triton==' requirements.lock | cat build/lock/pins - > build/lock/all-pins
	mv build/lock/all-pins requirements.lock
	rm -rf build/lock
