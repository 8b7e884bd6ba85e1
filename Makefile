# make demo | test | lint | bench   set up a virtual environment as far as each needs, then run
# make library | example            the C library, and a program that uses it
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/c
CFLAGS ?= -O2
PYTEST_ARGS ?= -n auto

IN_VENV := $(VENV)/bin/python
INSTALL := $(IN_VENV) -m pip install --quiet --disable-pip-version-check
HAS_DEVICE := $(IN_VENV) -c "import clgemm; raise SystemExit(not clgemm.devices())"

HEADERS := $(wildcard csrc/*/*.h csrc/include/*/*.h kernels/*/*.h)
KERNELS := $(wildcard kernels/*/*.cl)
PLANNER := $(wildcard csrc/base/*.c csrc/plan/*.c)
CORE := $(PLANNER) $(wildcard csrc/runtime/*.c csrc/ops/*.c)
BINDING := $(wildcard csrc/python/*.c)
INCLUDES := -Icsrc/include -Icsrc -Ikernels
C_FLAGS := -std=gnu11 -Wall -Wextra -Wno-missing-field-initializers $(CFLAGS)

.PHONY: demo test lint bench library example clean

demo: $(VENV)/.with-demo
	$(IN_VENV) examples/digits.py

test: $(VENV)/.with-test
	$(IN_VENV) -m pytest $(PYTEST_ARGS)

bench: $(VENV)/.with-bench
	$(IN_VENV) benchmarks/run.py $(BENCH_ARGS)

lint: $(VENV)/.with-lint
	$(IN_VENV) -m ruff check .
	$(IN_VENV) -m ruff format --check .
	$(IN_VENV) -m mypy
	clang-format --dry-run --Werror $(HEADERS) $(CORE) $(BINDING) $(KERNELS) tests/c/*.c examples/*.c
	printf '%s\n' $(CORE) $(BINDING) | xargs -P 2 -I FILE clang-tidy --quiet FILE -- $(C_FLAGS) $(INCLUDES) \
	    $$($(IN_VENV) -c "import numpy, sysconfig; print('-isystem', numpy.get_include(), '-isystem', sysconfig.get_path('include'))")

$(IN_VENV):
	@echo "Creating the virtual environment $(VENV)"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(HEADERS) $(KERNELS) $(CORE) $(BINDING) $(wildcard python/clgemm/*.py*) | $(IN_VENV)
	@echo "Installing clgemm and NumPy into $(VENV)"
	$(INSTALL) .
	@if $(HAS_DEVICE); then :; \
	elif [ "$$(uname -sm)" = "Linux x86_64" ]; then \
	    echo "No OpenCL device found: installing Intel's CPU runtime into $(VENV) (about 900 MB)"; \
	    $(INSTALL) ".[cpu]"; \
	elif command -v apt-get >/dev/null; then \
	    echo "No OpenCL device found: installing the system package pocl-opencl-icd"; \
	    $$([ $$(id -u) = 0 ] || echo sudo) sh -c "apt-get update && apt-get install -y pocl-opencl-icd"; \
	fi
	$(IN_VENV) -m clgemm info
	@touch $@

# An extra's packages are installed once; a change to the sources installs only clgemm again.
.PRECIOUS: $(VENV)/.with-%
$(VENV)/.with-%: pyproject.toml | $(VENV)/.installed
	@echo "Installing into $(VENV): $$(sed -n 's/^$* = \[\(.*\)\]/\1/p' pyproject.toml)"
	$(INSTALL) ".[$*]"
	@touch $@

library: $(BUILD)/libclgemm.so

example: $(BUILD)/quantized_layer
	$<

$(BUILD)/embedded_kernels.c: kernels/embed.py $(KERNELS) $(HEADERS)
	$(PYTHON) $< $@

$(BUILD)/libclgemm.so: $(CORE) $(BUILD)/embedded_kernels.c
	$(CC) $(C_FLAGS) $(INCLUDES) -shared -fPIC -fvisibility=hidden -pthread $^ -o $@ -ldl -lm

LINK_LIBRARY = -Icsrc/include -L$(BUILD) -Wl,-rpath,$(abspath $(BUILD)) -lclgemm

$(BUILD)/quantized_layer: examples/quantized_layer.c $(BUILD)/libclgemm.so
	$(CC) $(C_FLAGS) $< -o $@ $(LINK_LIBRARY) -lOpenCL -lm

$(BUILD)/test_api: tests/c/test_api.c $(BUILD)/libclgemm.so
	$(CC) $(C_FLAGS) $< -o $@ $(LINK_LIBRARY)

$(BUILD)/plan_tool: tests/c/plan_tool.c $(PLANNER) $(BUILD)/embedded_kernels.c
	$(CC) $(C_FLAGS) $(INCLUDES) $^ -o $@ -lm

clean:
	rm -rf build $(VENV) python/*.egg-info
