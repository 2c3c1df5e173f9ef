PYTHON ?= python3
UNITS ?= apple:cpu,apple:gpu,neural_engine
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PEERS := build/peers
FLOORS := build/floors
APPLE_PINS := build/apple-pins
# There is one worker per core, so more threads per worker would only compete.
pytest_in = OMP_NUM_THREADS=1 $(1)/bin/pytest --numprocesses auto --dist worksteal --compute-unit-kind all
PYTEST := $(call pytest_in,$(VENV))

.PHONY: demo test test-all test-apple test-metal test-native test-asan floors apple-pins tools lint conformance bench reference

demo: $(READY)
	$(BIN)/corelane units
	$(BIN)/corelane check examples/running_average.py:build --calls 3

# The quick tier, which tests/tiers.py defines.
test: $(READY)
	$(PYTEST) --quick

# Both tiers.
test-all: $(READY) tools
	$(PYTEST)

# The op tests on Apple's own units. Fails unless this is a Mac that has Core AI.
test-apple: $(READY)
	$(BIN)/pytest --require-hardware --compute-unit-kind $(UNITS) \
		op_tests tests/ops/test_cases.py tests/ops/test_control_flow.py tests/ops/test_core_aten.py

# Custom Metal kernels, through MLX and through Core AI. Fails if a kernel's source does not run.
# The placement test describes corelane's own units, so it is left out on apple:gpu.
test-metal: $(READY)
	$(BIN)/pytest --require-hardware --no-fallback --compute-unit-kind gpu,apple:gpu \
		tests/units/test_metal_kernels.py tests/metal/test_kernels.py -k 'not (placement and apple)'

# The op tests, with every function on the native engine. Each waits for the compiler.
test-native: $(READY)
	$(PYTEST) --compute-unit-kind cpu:native op_tests tests/ops tests/runtime/test_state.py

# The native engine's own tests under AddressSanitizer, whose runtime comes from gcc.
test-asan: $(READY)
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 $(BIN)/pytest --address-sanitizer --capture=sys \
		tests/codegen tests/differential/test_kernels.py -k '(codegen or native) and not neon'

# The quick tier, with every dependency at the lowest version that pyproject.toml allows.
floors: $(FLOORS)/.installed
	$(call pytest_in,$(FLOORS)) --quick

# The quick tier, beside the packages that apple/coreai-models pins.
apple-pins: $(APPLE_PINS)/.installed
	$(call pytest_in,$(APPLE_PINS)) --quick

tools:
	.ci/install-browser
	.ci/install-filecheck
	.ci/install-qemu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every OpInfo sample in every dtype; rewrites docs/op-support.md.
conformance: $(READY)
	$(PYTEST) tests/conformance --every-sample --support-table docs/op-support.md

bench: $(READY) $(PEERS)
	PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.compression
	PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks.budget
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.gpu_speed
	$(BIN)/python -m benchmarks.emulation_speed
	$(BIN)/python -m benchmarks.metal_speed
	PYTHONPATH=$(PEERS) $(BIN)/python -m benchmarks.op_test_speed

reference: $(READY)
	$(BIN)/python -m tests.op_reference > docs/ops.md
	$(BIN)/python -m tests.api_reference > docs/api.md

# The benchmarks' peers are installed outside the venv, so that nothing else can depend on them.
# --no-deps leaves out OpenVINO's telemetry package.
$(PEERS): | $(READY)
	$(BIN)/python -m pip install --quiet --no-deps --target $@ openvino==2026.5.1 gguf==0.19.0 scikit-image==0.26.0 pillow==13.0.0

$(FLOORS)/.installed: pyproject.toml .ci/floors.py | $(READY)
	$(PYTHON) -m venv --clear $(FLOORS)
	$(BIN)/python .ci/floors.py > $(FLOORS)/constraints.txt
	$(FLOORS)/bin/python -m pip install --quiet --constraint $(FLOORS)/constraints.txt --editable '.[dev]'
	touch $@

$(APPLE_PINS)/.installed: pyproject.toml .ci/apple-pins.txt
	$(PYTHON) -m venv --clear $(APPLE_PINS)
	$(APPLE_PINS)/bin/python -m pip install --quiet --requirement .ci/apple-pins.txt --editable '.[test]'
	touch $@

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
