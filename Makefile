# `make setup` builds the environment, and so does any other target that finds it missing or out of date.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
RIVALS := .venv-bench
FRAMEWORKS := .venv-frameworks
REHEARSAL := .venv-rehearsal
TOOLKIT := build/nvcc
ROCM := build/rocm
OLDEST_TORCH := build/oldest-torch
OPENCL := build/opencl

.PHONY: setup demo quick test lint pytest bench fuzz stress on-cuda installed test-frameworks test-nvcc test-hip
.PHONY: test-oldest-torch test-opencl bench-opencl gpu gpu-test gpu-bench gpu-rehearsal

setup: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[cuda,dev]"
	touch $@

# The demo needs none of the tools for development, which take minutes to install.
$(BIN)/lanewise: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

demo: $(BIN)/lanewise
	$(BIN)/python examples/demo.py

# A sample of every layer: the IR, the solver, the checks and their messages, the passes, and kernels on each target.
QUICK_TESTS := $(addprefix tests/,test_layout.py ir/test_new_nodes.py ir/test_structured.py ir/arrays/test_verify.py \
	logic/test_ranges.py logic/test_lemmas.py checks/test_verdicts.py \
	checks/collectives/test_rule.py diagnostics/test_golden.py lower/simplify frontend/python/syntax/test_idioms.py \
	frontend/python/arrays/test_serial_maps.py runtime/test_arguments.py devices/debug kernels/test_atomics.py \
	examples/test_stencils.py examples/test_actors.py sequences/test_checks.py cli/test_commands.py)

quick: $(READY)
	$(BIN)/ruff check
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(QUICK_TESTS)

test: lint pytest

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would otherwise compile the source again.
pytest: $(READY)
	$(BIN)/python -m compileall -q -j 0 src
	$(BIN)/pytest --numprocesses 2 --dist loadfile

installed:
	tools/installed.sh $(PYTHON)

# The rivals are large and pin versions of their own, so they get their own environment: `make bench ARGS=kernels`.
bench: $(RIVALS)/.ready
	$(RIVALS)/bin/python -m benchmarks $(ARGS)

$(RIVALS)/.ready: pyproject.toml
	test -x $(RIVALS)/bin/python || $(PYTHON) -m venv $(RIVALS)
	$(RIVALS)/bin/python -m pip install --quiet --editable ".[cuda,cxx,bench]"
	touch $@

# These run in whatever environment is active, since a GPU machine has its own builds of PyTorch, CuPy and JAX. They
# install nothing and keep PYTHONPATH. Each keeps to a time budget, and `timeout` ends it if the card hangs.
ON_A_CARD = LANEWISE_TEST_GPU=$(REAL_CARD) PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false \
	PYTHONPATH="$(CURDIR)/src:$(CURDIR)/tests$${PYTHONPATH:+:$$PYTHONPATH}" \
	timeout --foreground --kill-after=5 470 $(PYTHON)
REAL_CARD := 1

gpu: gpu-test gpu-bench

gpu-test:
	$(ON_A_CARD) -m card $(ARGS)

gpu-bench:
	$(ON_A_CARD) -m support.cuda.run benchmarks.gpu $(ARGS)

# Both of them, shortened, on the stand-in driver. As on a GPU machine, lanewise is not installed, there is no Dask,
# Jupyter or cuobjdump, and Z3 and tensor-layouts are on PYTHONPATH. llvmlite and NVIDIA's packages are the oldest that
# we allow.
gpu-rehearsal: $(REHEARSAL)/.ready
	PYTHONPATH="$(CURDIR)/$(REHEARSAL)/carried" $(MAKE) gpu-test PYTHON=$(REHEARSAL)/bin/python REAL_CARD=0 \
		ARGS="--workers 2 --first 16"
	PYTHONPATH="$(CURDIR)/$(REHEARSAL)/carried" $(MAKE) gpu-bench PYTHON=$(REHEARSAL)/bin/python REAL_CARD=0 \
		ARGS=--small

$(REHEARSAL)/.ready: pyproject.toml
	rm -rf $(REHEARSAL)
	$(PYTHON) -m venv $(REHEARSAL)
	$(REHEARSAL)/bin/python -m pip install --quiet --no-compile numpy ml_dtypes rich cloudpickle scipy mpmath matplotlib \
		pytest pytest-xdist llvmlite==0.48.0 cuda-bindings==12.9.0 nvidia-cuda-nvrtc-cu12==12.8.61
	$(REHEARSAL)/bin/python -m pip install --quiet --no-compile --target $(REHEARSAL)/carried \
		$$(grep -oE '(z3-solver|tensor-layouts)==[0-9.]*' pyproject.toml)
	touch $@

fuzz: $(READY)
	PYTHONPATH=tests $(BIN)/python -m fuzz

stress: $(READY)
	PYTHONPATH=tests $(BIN)/python -m support.stress

# Runs any tests with `cuda` as their target, on the stand-in driver: `make on-cuda TESTS=path`.
on-cuda: $(READY)
	PYTHONPATH=tests $(BIN)/pytest -p support.cuda.plugin -p no:cacheprovider $(TESTS)

# The targets below fetch what is too large for `make test`, and run the tests that need it.
test-frameworks: $(FRAMEWORKS)/.ready
	$(FRAMEWORKS)/bin/python -c "import jax, torch"
	$(FRAMEWORKS)/bin/pytest tests/operators tests/runtime/arrays/frameworks tests/docs/test_snippets.py \
		tests/diagnostics/test_pages.py -k "operators or frameworks or differentiable"

$(FRAMEWORKS)/.ready: pyproject.toml
	test -x $(FRAMEWORKS)/bin/python || $(PYTHON) -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/python -m pip install --quiet --editable ".[cuda,test-frameworks]"
	touch $@

test-oldest-torch: $(OLDEST_TORCH)/.ready
	$(OLDEST_TORCH)/bin/pytest tests/operators/pytorch

$(OLDEST_TORCH)/.ready: pyproject.toml
	test -x $(OLDEST_TORCH)/bin/python || micromamba create --yes --quiet --prefix "$(CURDIR)/$(OLDEST_TORCH)" \
		--override-channels --channel conda-forge python=3.11 "pytorch=2.8.*=cpu*" pip
	$(OLDEST_TORCH)/bin/python -m pip install --quiet --editable ".[cxx]" pytest
	touch $@

test-nvcc: $(READY) $(TOOLKIT)/.ready
	CUDACXX="$(CURDIR)/$(TOOLKIT)/nvidia/cu13/bin/nvcc" PATH="$(CURDIR)/$(TOOLKIT)/cmake/data/bin:$$PATH" \
		$(BIN)/pytest --numprocesses 2 -m nvcc tests/include tests/codegen/export

# The links give the wheels the layout that nvcc and CMake look for.
$(TOOLKIT)/.ready: | $(READY)
	rm -rf $(TOOLKIT)
	$(BIN)/python -m pip install --quiet --target $(TOOLKIT) "cuda-toolkit[nvcc,cudart,crt,nvvm,cccl]==13.0.*" cmake
	ln -s lib $(TOOLKIT)/nvidia/cu13/lib64
	ln -s libcudart.so.13 $(TOOLKIT)/nvidia/cu13/lib/libcudart.so
	touch $@

# The kernel tests' `cpu` runs become HIP on the harness, with warps of each size, and hipRTC compiles each kernel.
# ROCm exists for x86-64 only, so other machines do the first part alone.
HIP_TESTS := $(patsubst %,tests/kernels/test_%.py,atomics bits collectives failures maths unsafe) \
	tests/frontend/python/entries/test_stencil_positions.py
ifeq ($(shell uname -m),x86_64)
test-hip: export ROCM_PATH := $(CURDIR)/$(ROCM)
test-hip: $(ROCM)/.ready
endif
test-hip: $(READY)
	$(BIN)/pytest --numprocesses 2 -m rocm tests/codegen/cxx tests/include tests/codegen/export
	PYTHONPATH=tests $(BIN)/pytest --numprocesses 2 -p support.hip.plugin -k cpu $(HIP_TESTS)

$(ROCM)/.ready:
	rm -rf $(ROCM)
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(ROCM)" --override-channels --channel conda-forge \
		hip-runtime-amd=6.3.3 rocm-device-libs
	touch $@

# Each driver has a folder of its own for the loader, and LANEWISE_TEST_OPENCL picks its device. PoCL comes with PyOpenCL.
# Intel's runtime exists for x86-64 only.
ON_OPENCL = PYTHONPATH="$(CURDIR)/$(OPENCL)/python$${PYTHONPATH:+:$$PYTHONPATH}" XDG_CACHE_HOME="$(CURDIR)/$(OPENCL)/cache"
ON_INTEL = $(ON_OPENCL) OCL_ICD_VENDORS="$(CURDIR)/$(OPENCL)/intel/vendors"
OCLGRIND_LIBRARIES = $(CURDIR)/$(OPENCL)/oclgrind/usr/lib/$(shell uname -m)-linux-gnu
PYTEST_OPENCL := $(BIN)/pytest --numprocesses 2
KERNEL_TESTS = $(patsubst %,tests/kernels/test_%.py,$(1))
COLLECTIVE_TESTS = $(addprefix tests/kernels/test_collectives.py::test_,$(1))
WARP_TESTS := tests/devices/opencl/test_warps.py $(call KERNEL_TESTS,unsafe butterflies) \
	$(call COLLECTIVE_TESTS,shuffles_move_whole_values_and_stop_at_the_ends raw_masks_reduce_each_set_of_lanes \
	an_operator_sees_only_the_values_of_members a_block_reduction_may_decide_a_loop_with_barriers)
OCLGRIND_TESTS := $(WARP_TESTS) $(call KERNEL_TESTS,atomics) $(call COLLECTIVE_TESTS,groups_within_a_warp)
INTEL_TESTS := $(WARP_TESTS) $(call KERNEL_TESTS,atomics failures) tests/devices/opencl/test_device.py
POCL_TESTS := $(INTEL_TESTS) tests/cli/test_selftest.py \
	$(call KERNEL_TESTS,bits maths async_copies grid_barriers small_floats) \
	$(addprefix tests/kernels/test_fragments.py::test_,a_tiled_product_of_strided_arrays an_online_softmax) \
	$(addprefix tests/,frontend/python/entries/test_stencil_positions.py frontend/python/arrays/test_combinators.py \
	frontend/cuda/translate/test_builtins.py runtime/arrays/test_device_arrays.py sequences/test_running.py)

ifeq ($(shell uname -m),x86_64)
test-opencl: $(OPENCL)/intel/.ready
endif
# Oclgrind knows no acquire or release, so it takes blocks that wait for each other to race.
test-opencl: $(READY) $(OPENCL)/python/.ready $(OPENCL)/oclgrind/.ready
	$(ON_OPENCL) LANEWISE_TEST_OPENCL=Portable $(PYTEST_OPENCL) $(POCL_TESTS)
	$(ON_OPENCL) LANEWISE_TEST_OPENCL=Oclgrind OCL_ICD_VENDORS="$(CURDIR)/$(OPENCL)/oclgrind/vendors" \
		LD_LIBRARY_PATH="$(OCLGRIND_LIBRARIES)" OCLGRIND_PCH_DIR="$$(echo $(OCLGRIND_LIBRARIES)/oclgrind/*)" \
		OCLGRIND_DATA_RACES=1 OCLGRIND_LOCAL_MEM_SIZE=65536 $(PYTEST_OPENCL) $(OCLGRIND_TESTS) -k "not waits_for_one"
ifeq ($(shell uname -m),x86_64)
	$(ON_INTEL) LANEWISE_TEST_OPENCL="Intel(R) OpenCL" $(PYTEST_OPENCL) $(INTEL_TESTS)
endif

bench-opencl: $(READY) $(OPENCL)/python/.ready $(OPENCL)/intel/.ready
	$(ON_INTEL) $(BIN)/python -m benchmarks opencl $(ARGS)

# NumPy is removed, so that the environment's own is used.
$(OPENCL)/python/.ready: | $(READY)
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --target $(@D) "pyopencl[pocl]"
	rm -rf $(@D)/numpy*
	touch $@

# The wheel's own file for the loader has a path that does not exist.
$(OPENCL)/intel/.ready: | $(READY)
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --ignore-installed --prefix $(@D) intel-opencl-rt intel-cmplr-lib-rt
	mkdir $(@D)/vendors
	echo "$(CURDIR)/$(@D)/lib/libintelocl.so" > $(@D)/vendors/intel.icd
	touch $@

# Only Debian packages Oclgrind. Its packages, and the LLVM that they need, are unpacked here and not installed.
APT = apt-get -qq -o Dir::State::Lists="$(CURDIR)/$(@D)/lists" -o Dir::Cache="$(CURDIR)/$(@D)/cache" -o Debug::NoLocking=1
$(OPENCL)/oclgrind/.ready:
	rm -rf $(@D)
	mkdir -p $(@D)/lists/partial $(@D)/cache/archives/partial $(@D)/vendors
	$(APT) update
	$(APT) install --yes --download-only --reinstall --no-install-recommends oclgrind '^liboclgrind-[0-9.]+$$'
	for package in $(@D)/cache/archives/*.deb; do dpkg --extract $$package $(@D); done
	rm -rf $(@D)/lists $(@D)/cache
	echo "$(CURDIR)/$(@D)/usr/lib/oclgrind/liboclgrind-rt-icd.so" > $(@D)/vendors/oclgrind.icd
	touch $@
