"""Each OpenCL call and each allocation fails in turn. fault_sweep.py holds the checks."""

import pytest
from scenarios import SCENARIOS

NEED_A_POSE = {"product_in_pieces", "long_work"}
ORDINARY = [name for name in SCENARIOS if name not in NEED_A_POSE]
# What shows that the shim saw both the driver and the allocator.
ALWAYS_FAILED = {"clCreateBuffer", "clEnqueueNDRangeKernel", "malloc"}


@pytest.mark.parametrize(
    ("pose", "scenarios", "also_failed"),
    [
        pytest.param("cpu", ORDINARY, {"realloc"}, id="cpu"),
        pytest.param("small_gpu", ORDINARY, {"clWaitForEvents"}, id="card"),
        pytest.param("small_buffers", ["product_in_pieces"], set(), id="pieces"),
        pytest.param("one_core", ["long_work"], {"clGetEventInfo"}, id="long work"),
    ],
)
def test_calls(run_with_shim, pose, scenarios, also_failed):
    assert set(run_with_shim("fault_sweep.py", pose, "warm", *scenarios)) >= ALWAYS_FAILED | also_failed


def test_the_interpreters_allocations(run_with_shim):
    assert "PyMem_Malloc" in run_with_shim("fault_sweep.py", "cpu", "python", *ORDINARY)


@pytest.mark.parametrize("pose", ["cpu", "h100"])
def test_the_first_call(run_with_shim, pose):
    """As an H100 whose compiler refuses PTX, the device also goes through a self-check and falls back."""
    failed = run_with_shim("fault_sweep.py", pose, "cold", "first_product")
    assert set(failed) >= ALWAYS_FAILED | {"clGetPlatformIDs", "clCreateContext", "clBuildProgram"}
