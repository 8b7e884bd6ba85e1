"""Finding drivers, choosing among them, and the advice when one is of no use."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import shim

import clgemm

pytestmark = [pytest.mark.unsanitized, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

POCL, INTEL = "Portable Computing Language", "Intel(R) OpenCL"
only_pocl = pytest.mark.skipif(
    any(d.platform != POCL for d in clgemm.devices()), reason="takes PoCL for the only runtime"
)
PRODUCT = "import numpy as np, clgemm\nprint(clgemm.gemm(np.ones(4, 'f'), np.ones(4, 'f')))\n"
ASK_FOR_AN_ABACUS = "clgemm.set_default_device('abacus')"


@pytest.fixture
def run_with_mock(built, run_python):
    if not shim.can_wrap_a_device():
        pytest.skip("missing a runtime that is registered with the system's loader")
    prelude = f"import clgemm\nclgemm._core.add_driver({str(built('libmock_driver.so'))!r})\n"
    return lambda script, **variables: run_python(
        "-c", prelude + script, **{"MOCK_NAME": "mock", "CLGEMM_DEVICE": "", **variables}
    )


@pytest.mark.intel
def test_the_runtime_that_the_cpu_extra_installs_has_vnni():
    is_from_extra = os.environ.get("OCL_ICD_VENDORS", "").endswith("/intel/lib/libintelocl.so")
    if not is_from_extra or "avx512_vnni" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("is for make test-intel on a processor with AVX-512 VNNI")
    assert "vnni512_12" in [kernel.name for kernel in clgemm.kernels("gemmlowp", "uint8")]


def test_a_driver_of_icd_2_is_asked_for_its_functions(run_with_mock):
    result = run_with_mock(PRODUCT, CLGEMM_DEVICE="mock")
    assert (result.stdout, result.stderr) == ("4.0\n", "")
    result = run_with_mock(ASK_FOR_AN_ABACUS, MOCK_LACKS="clFinish")
    assert "libmock_driver.so lacks a function" in result.stderr and ": mock (" not in result.stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"MOCK_VERSION": "OpenCL 1.2 Mesa"}, "listed default"),
        ({"MOCK_VERSION": "OpenCL 1.1 Mesa"}, ""),
        ({"MOCK_PROFILE": "EMBEDDED_PROFILE"}, "listed"),
        ({"MOCK_NAME": "llvmpipe (mock)"}, "listed"),
    ],
    ids=["1.2", "1.1", "embedded", "emulated"],
)
def test_only_a_sound_gpu_outranks_a_working_device(run_with_mock, variables, expected):
    script = "print(*['listed' + ' default' * (d is clgemm.default_device())"
    script += " for d in clgemm.devices() if 'mock' in d.name])\n"
    result = run_with_mock(script + ASK_FOR_AN_ABACUS, MOCK_IS_GPU="1", **variables)
    assert result.stdout.strip() == expected
    assert ("mock has a driver older than OpenCL 1.2" in result.stderr) == (not expected)


def test_llvmpipe_refuses_loops_that_it_would_cut_short(run_with_mock):
    script = """x = clgemm.TensorInfo((2**15 + 1,), "float32")
print(clgemm.Gemm.validate(x, x).message, clgemm.TopK.validate(x, 1, kernel="single_item").message)"""
    result = run_with_mock(script, MOCK_NAME="llvmpipe (mock)", CLGEMM_DEVICE="mock")
    assert result.stdout.count("llvmpipe (mock) cuts long loops short") == 2, result.stderr


def test_llvmpipe_sorts_where_a_selection_could_be_cut_short(run_with_mock):
    script = """x = clgemm.TensorInfo((10_000,), "float32")
print(clgemm.TopK.validate(x, 200, kernel="select").message, clgemm.TopK(x, 200).kernel.name)"""
    result = run_with_mock(script, MOCK_NAME="llvmpipe (mock)", CLGEMM_DEVICE="mock")
    assert result.stdout.endswith("cuts long loops short radix_sort_group\n"), result.stderr


@only_pocl
def test_a_second_copy_of_a_runtime_is_left_out_by_name(run_python, built, tmp_path):
    copy = shutil.copy(built("libmock_driver.so"), tmp_path / "libpocl.so.2")
    script = f"import clgemm, runpy\nclgemm._core.add_driver({str(copy)!r})\n"
    result = run_python("-c", script + "runpy.run_module('clgemm', run_name='__main__')", "info")
    assert f"Left out: {copy} cannot be loaded beside the system's copy" in result.stdout


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="missing Oclgrind")
def test_a_preloaded_opencl_takes_the_loaders_place():
    script = "import clgemm\nprint(*{d.platform for d in clgemm.devices()}, clgemm.to_device([7]).numpy())"
    command = ["env", "CLGEMM_DEVICE=", "oclgrind", sys.executable, "-c", script]
    assert subprocess.check_output(command, text=True) == "Oclgrind [7]\n"


@only_pocl
def test_a_home_that_cannot_be_written(run_python, monkeypatch, tmp_path):
    for name in ("POCL_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "file").touch()
    message = run_python("-c", PRODUCT, HOME=str(tmp_path / "file")).stderr
    assert "NoDeviceError" in message and "POCL_CACHE_DIR" in message and "apt install" not in message


@only_pocl
def test_a_failed_build_names_pocls_cache(run_python, tmp_path):
    script = "import numpy as np, clgemm\nclgemm.TopK(np.ones(4, 'f'), 1)"
    variables = {"POCL_CACHE_DIR": str(tmp_path), "POCL_EXTRA_BUILD_FLAGS": "-cl-opt-disable"}
    assert run_python("-c", script, **variables).returncode == 0
    (program,) = Path(tmp_path).rglob("program.bc")
    program.write_bytes(b"")
    result = run_python("-c", script, **variables)
    if result.returncode <= 0:
        pytest.skip("this PoCL repairs the file, or aborts")
    assert "DeviceError" in result.stderr and "set POCL_CACHE_DIR" in result.stderr


@pytest.mark.sweep
@pytest.mark.parametrize("pose", ["few_registers", "h100"])
def test_packed_weights_outlast_a_change_of_plan(run_with_shim, pose):
    assert run_with_shim("replanned_layer.py", pose) == ["True"] * 2


PROCESSORS_OF_THREADS = """import os
masks = {int(thread): os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")}
print(len(masks[os.getpid()]), *sorted(min(mask) for mask in masks.values() if len(mask) == 1))"""


@only_pocl
@pytest.mark.parametrize("variable", [None, "POCL_AFFINITY", "POCL_MAX_PTHREAD_COUNT"])
def test_pocls_workers_are_pinned_unless_the_user_has_chosen(run_python, monkeypatch, variable):
    monkeypatch.delenv("POCL_AFFINITY", raising=False)
    allowed = sorted(os.sched_getaffinity(0))
    if not 1 < len(allowed) == clgemm.default_device()._details["compute_units"]:
        pytest.skip("PoCL does not have one worker for each of several processors")
    if variable:
        monkeypatch.setenv(variable, "0" if variable == "POCL_AFFINITY" else "1")
    _, found = run_python("-c", PRODUCT + PROCESSORS_OF_THREADS).stdout.splitlines()
    assert list(map(int, found.split())) == [len(allowed), *([] if variable else allowed)]


@pytest.mark.intel
@pytest.mark.skipif(
    any(d.platform not in (POCL, INTEL) for d in clgemm.devices()), reason="needs a CPU as the first device"
)
def test_a_cpus_kernels_run_in_the_calling_thread_where_that_is_safe(run_with_shim):
    words = run_with_shim("direct_launches.py")
    assert dict(zip(words[::2], words[1::2], strict=True)) == {
        "again": "direct",
        "rounding_upward": "direct",
        "small_stack": "queued",
        "after_a_wait": "direct",
        "with_openmp": "direct",
        "shared_queue": "queued",
    }


@only_pocl
def test_a_forked_child_does_not_wait_for_its_parents_openmp_team(run_python):
    script = """
import ctypes, os, signal
openmp = ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL)
openmp.omp_set_num_threads(2)
openmp.GOMP_parallel(openmp.omp_get_thread_num, None, 0, 0)
if os.fork() == 0:
    signal.alarm(120)
    import numpy as np, clgemm
    ones = np.ones((300, 300), "f")
    os._exit(any(clgemm.gemm(ones, ones)[0, 0] != 300 for _ in range(3)))
print(os.wait()[1])
"""
    assert run_python("-c", script).stdout == "0\n"
