# make demo | test | lint | notebooks | bench   set up a virtual environment as far as each needs, then run
# make faults | leaks | stacks | sanitize | oclgrind | test-intel | test-rusticl | test-arm   the checkers of docs/testing.md
# make library | example | install | uninstall   the C library, and a program that uses it
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/c
CFLAGS ?= -O2
PACKAGE ?= .
PYTEST_ARGS ?= -n auto --dist worksteal
OCLGRIND_ICD ?= /usr/lib/oclgrind/liboclgrind-rt-icd.so
RUSTICL_ICD ?= libRusticlOpenCL.so.1
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include

VERSION_PARTS := $(shell sed -n 's/^.define CLG_VERSION_[A-Z]* //p' csrc/include/clgemm/version.h)
# Binary compatibility ends with each minor version.
BINARY_VERSION := $(word 1,$(VERSION_PARTS)).$(word 2,$(VERSION_PARTS))
VERSION := $(BINARY_VERSION).$(word 3,$(VERSION_PARTS))
SONAME := libclgemm.so.$(BINARY_VERSION)

IN_VENV := $(VENV)/bin/python
INSTALL := $(IN_VENV) -m pip install --quiet --disable-pip-version-check --no-compile
PYTEST := $(IN_VENV) -m pytest $(PYTEST_ARGS)
HAS_DEVICE := $(IN_VENV) -c "import clgemm; raise SystemExit(not clgemm.devices())"

HEADERS := $(wildcard csrc/*/*.h csrc/*/*/*.h csrc/*/*/*/*.h kernels/*/*.h)
KERNELS := $(wildcard kernels/*/*.cl kernels/*/*/*.cl)
PLANNER := $(wildcard csrc/base/*.c csrc/format/*.c csrc/targets/*.c csrc/plan/*.c csrc/plan/*/*.c csrc/plan/*/*/*.c)
CORE := $(PLANNER) $(wildcard csrc/runtime/*.c csrc/runtime/*/*.c csrc/ops/*.c csrc/ops/*/*.c)
BINDING := $(wildcard csrc/python/*.c)
PYTHON_FILES := $(wildcard python/clgemm/*.py python/clgemm/*.pyi python/clgemm/*/*.py python/clgemm/*/*/*.py)
objects = $(patsubst %.c,$(BUILD)/%.o,$(1)) $(BUILD)/embedded_kernels.o
INCLUDES := -Icsrc/include -Icsrc -Ikernels
C_FLAGS := -std=gnu11 -Wall -Wextra -Wno-missing-field-initializers -Werror=implicit-function-declaration $(CFLAGS)
STABLE_ABI := -DPy_LIMITED_API=0x030A0000
python_includes = $(shell $(1) -c "import numpy, sysconfig; \
    print('-isystem', numpy.get_include(), '-isystem', sysconfig.get_path('include'))")

.PHONY: demo test faults leaks stacks sanitize oclgrind test-intel test-rusticl test-arm lint notebooks bench extras
.PHONY: library example install uninstall clean

demo: $(VENV)/.with-demo
	$(IN_VENV) examples/digits.py

test: $(VENV)/.with-test
	$(PYTEST)

faults: $(VENV)/.with-test
	$(PYTEST) --require-tools tests/runtime/test_faults.py

leaks: $(VENV)/.with-test
	$(PYTEST) --require-tools tests/runtime/test_memory.py

stacks: $(VENV)/.installed
	$(IN_VENV) tests/support/stack_sizes.py $<

# The interpreter and the drivers never free everything, so leaks are left to the shim's counts.
# PoCL's compiler installs a signal stack of its own, which the sanitizer would try to free.
sanitize: export ASAN_OPTIONS ?= detect_leaks=0:use_sigaltstack=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=32
sanitize: export UBSAN_OPTIONS ?= print_stacktrace=1
SANITIZED := build/sanitized
SANITIZERS := -O0 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
sanitize: $(VENV)/.with-test
	$(MAKE) -s -j2 BUILD=$(SANITIZED) CFLAGS="$(SANITIZERS)" PYTHON=$(IN_VENV) $(SANITIZED)/_core.so $(SANITIZED)/test_api
	rm -rf $(SANITIZED)/clgemm && cp -R python/clgemm $(SANITIZED) && rm -f $(SANITIZED)/clgemm/*.so
	cp $(SANITIZED)/_core.so $(SANITIZED)/clgemm
	$(SANITIZED)/test_api
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	PYTHONMALLOC=malloc PYTHONPATH=$(abspath $(SANITIZED)) $(PYTEST) --capture=sys

OCLGRIND = OCL_ICD_VENDORS=$(OCLGRIND_ICD) CLGEMM_DEVICE=Oclgrind OCLGRIND_DATA_RACES=1 OCLGRIND_CHECK_API=1 \
    OCLGRIND_NUM_THREADS=1 \
    OCLGRIND_BUILD_OPTIONS='-include tests/oclgrind/builtins.h'
oclgrind: $(VENV)/.with-test
	$(OCLGRIND) $(PYTEST) --require-tools --pose gpu tests/oclgrind
	$(OCLGRIND) $(PYTEST) --require-tools --pose wide_cpu tests/oclgrind

# Intel's runtime goes beside the environment, where it does not become everyone's device.
test-intel: $(VENV)/.with-test $(VENV)/intel
	OCL_ICD_VENDORS=$(abspath $(VENV))/intel/lib/libintelocl.so CLGEMM_DEVICE="Intel(R) OpenCL" $(PYTEST)

$(VENV)/intel: | $(VENV)/.installed
	rm -rf $@.part && $(INSTALL) --prefix $@.part "clgemm[cpu]" && mv $@.part $@

# Mesa's runtime, from Debian's mesa-opencl-icd, on its emulated GPU.
test-rusticl: $(VENV)/.with-test
	OCL_ICD_VENDORS=$(RUSTICL_ICD) RUSTICL_ENABLE=llvmpipe CLGEMM_DEVICE=llvmpipe $(PYTEST)

# Debian's arm64 PoCL under qemu-user, built by gcc-aarch64-linux-gnu. Its processors have smmla, only sdot, and neither.
ARM := build/arm
ARM_CPUS ?= max,sve=off,pauth=off neoverse-n1 cortex-a72
ARM_TESTS ?= test_variants test_api
test-arm: $(ARM)/root
	$(MAKE) -s BUILD=$(ARM) CC=aarch64-linux-gnu-gcc $(addprefix $(ARM)/,$(ARM_TESTS))
	for cpu in $(ARM_CPUS); do for test in $(ARM_TESTS); do echo "$$test on $$cpu"; \
	    PATH="$(abspath $<)/linker:$$PATH" POCL_CACHE_DIR=$(abspath $(ARM))/$${cpu%%,*} \
	    OCL_ICD_VENDORS=$(abspath $<)/usr/lib/aarch64-linux-gnu/libpocl.so.2 \
	    qemu-aarch64 -cpu $$cpu -L $(abspath $<) $(ARM)/$$test || exit; \
	done; done

$(ARM)/root:
	tests/arm/fetch-pocl $@

NOTEBOOKS ?= $(wildcard examples/*.ipynb)
notebooks: $(VENV)/.with-notebooks $(if $(findstring language_model,$(NOTEBOOKS)),$(VENV)/.with-torch)
	$(IN_VENV) -m jupyter execute $(NOTEBOOKS)

bench: $(VENV)/.with-bench
	$(IN_VENV) benchmarks/run.py $(BENCH_ARGS)

lint: $(VENV)/.with-lint
	$(IN_VENV) -m ruff check .
	$(IN_VENV) -m ruff format --check .
	$(IN_VENV) -m mypy
	clang-format --dry-run --Werror $(HEADERS) $(CORE) $(BINDING) $(KERNELS) $(shell find tests -name "*.[ch]") examples/*.c
	printf '%s\n' $(CORE) $(BINDING) | xargs -P 2 -I FILE clang-tidy --quiet FILE -- $(C_FLAGS) $(INCLUDES) \
	    -fno-caret-diagnostics $(STABLE_ABI) $(call python_includes,$(IN_VENV))

$(IN_VENV):
	@echo "Creating the virtual environment $(VENV)"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(HEADERS) $(KERNELS) $(CORE) $(BINDING) $(PYTHON_FILES) | $(IN_VENV)
	@echo "Installing clgemm and NumPy into $(VENV)"
	$(INSTALL) "$(PACKAGE)"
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
# Naming the installed clgemm, rather than this folder, keeps pip from building it again.
.PRECIOUS: $(VENV)/.with-%
$(VENV)/.with-%: pyproject.toml | $(VENV)/.installed
	@echo "Installing into $(VENV): $$(sed -n 's/^$* = \[\(.*\)\]/\1/p' pyproject.toml)"
	$(INSTALL) "clgemm[$*]"
	@touch $@

# Several extras at once, which is quicker: make extras EXTRAS=test,lint
extras: $(VENV)/.installed
	$(INSTALL) "clgemm[$(EXTRAS)]"
	@for extra in $$(echo $(EXTRAS) | tr , ' '); do touch $(VENV)/.with-$$extra; done

library: $(BUILD)/libclgemm.so $(BUILD)/libclgemm.so.$(VERSION) $(BUILD)/libclgemm.a

FILL_IN = sed $(foreach name,PREFIX LIBDIR INCLUDEDIR VERSION SONAME,-e 's|@$(name)@|$($(name))|g')
PACKAGE_FILES := pkgconfig/clgemm.pc cmake/clgemm/clgemm-config.cmake cmake/clgemm/clgemm-config-version.cmake
install: library
	install -d "$(DESTDIR)$(INCLUDEDIR)/clgemm" "$(DESTDIR)$(LIBDIR)/pkgconfig" "$(DESTDIR)$(LIBDIR)/cmake/clgemm"
	install -m 644 csrc/include/clgemm/*.h "$(DESTDIR)$(INCLUDEDIR)/clgemm"
	install -m 644 $(BUILD)/libclgemm.a "$(DESTDIR)$(LIBDIR)"
	install -m 755 $(BUILD)/libclgemm.so.$(VERSION) "$(DESTDIR)$(LIBDIR)"
	ln -sf libclgemm.so.$(VERSION) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libclgemm.so"
	umask 022; for file in $(PACKAGE_FILES); do \
	    $(FILL_IN) packaging/$$(basename $$file).in >"$(DESTDIR)$(LIBDIR)/$$file" || exit; \
	done

uninstall:
	cd "$(DESTDIR)$(LIBDIR)" && rm -f libclgemm.a libclgemm.so $(SONAME) libclgemm.so.$(VERSION) $(PACKAGE_FILES)
	rm -rf "$(DESTDIR)$(INCLUDEDIR)/clgemm" "$(DESTDIR)$(LIBDIR)/cmake/clgemm"

example: $(BUILD)/quantized_layer
	$<

$(BUILD)/embedded_kernels.c: kernels/embed.py $(KERNELS) $(HEADERS)
	$(PYTHON) $< $@

COMPILE = $(CC) $(C_FLAGS) $(INCLUDES) -fPIC -fvisibility=hidden -pthread -c $< -o $@

$(BUILD)/embedded_kernels.o: $(BUILD)/embedded_kernels.c
	$(COMPILE)

$(BUILD)/csrc/python/%.o: csrc/python/%.c $(HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) $(STABLE_ABI) $(call python_includes,$(PYTHON))

$(BUILD)/csrc/format/host_kernels.o $(BUILD)/csrc/format/host_streams.o: $(KERNELS)
$(BUILD)/csrc/%.o: csrc/%.c $(HEADERS)
	@mkdir -p $(@D)
	$(COMPILE)

$(BUILD)/libclgemm.so $(BUILD)/libclgemm.so.$(VERSION) $(BUILD)/libclgemm.a: $(call objects,$(CORE))
$(BUILD)/_core.so: $(call objects,$(CORE) $(BINDING))
# The library's threads outlive a dlclose().
LINK_SHARED = $(CC) $(C_FLAGS) $(LDFLAGS) -shared -pthread $^ -o $@ -ldl -lm $(if $(filter Linux,$(shell uname)),-z nodelete)
$(BUILD)/libclgemm.so $(BUILD)/_core.so:
	$(LINK_SHARED)

$(BUILD)/libclgemm.so.$(VERSION):
	$(LINK_SHARED) -Xlinker $(if $(filter Darwin,$(shell uname)),-install_name -Xlinker @rpath/,-soname=)$(SONAME)

# Appending keeps apart the objects of different folders that share a name.
$(BUILD)/libclgemm.a:
	rm -f $@ && $(AR) qcs $@ $^

LINK_LIBRARY = -Icsrc/include -L$(BUILD) -Wl,-rpath,$(abspath $(BUILD)) -lclgemm

$(BUILD)/quantized_layer: examples/quantized_layer.c $(BUILD)/libclgemm.so
	$(CC) $(C_FLAGS) $< -o $@ $(LINK_LIBRARY) -lOpenCL -lm

$(BUILD)/test_api: tests/c/test_api.c $(BUILD)/libclgemm.so
	$(CC) $(C_FLAGS) $< -o $@ $(LINK_LIBRARY)

$(BUILD)/test_variants: tests/arm/test_variants.c $(BUILD)/libclgemm.so
	$(CC) $(C_FLAGS) $< -o $@ $(LINK_LIBRARY) -lm

$(BUILD)/plan_tool: tests/c/plan_tool.c $(call objects,$(PLANNER))
	$(CC) $(C_FLAGS) $(INCLUDES) $^ -o $@ -lm

$(BUILD)/libmock_driver.so: tests/c/mock_driver.c csrc/runtime/opencl.h
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(INCLUDES) -shared -fPIC $< -o $@ -ldl

$(BUILD)/libshim.so: $(wildcard tests/support/shim/*.[ch]) $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(INCLUDES) $(call python_includes,$(PYTHON)) -shared -fPIC -pthread $(filter %.c,$^) -o $@ -ldl

clean:
	rm -rf build $(VENV) python/*.egg-info
