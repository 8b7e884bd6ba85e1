"""Each call of OpenCL or CUDA and each allocation fails in turn. fault_sweep.py holds the checks."""

import pytest
from scenarios import CUDA_SCENARIOS, SCENARIOS

import clgemm

NEED_A_POSE = {"product_in_pieces", "long_work"}
ORDINARY = [name for name in SCENARIOS if name not in NEED_A_POSE]
# What shows that the shim saw both the driver and the allocator.
ALWAYS_FAILED = {"clCreateBuffer", "malloc"}


def failed_in(run_with_shim, pose, start, *scenarios):
    failed = set(run_with_shim("fault_sweep.py", pose, start, *scenarios))
    assert failed >= ALWAYS_FAILED
    return failed


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("pose", "also_failed"),
    [("cpu", {"realloc"}), ("small_gpu", {"clEnqueueNDRangeKernel", "clWaitForEvents"})],
)
def test_calls(run_with_shim, pose, also_failed):
    assert also_failed <= failed_in(run_with_shim, pose, "warm", *ORDINARY)


@pytest.mark.sweep
def test_a_product_in_pieces(run_with_shim):
    assert failed_in(run_with_shim, "small_buffers", "warm", "product_in_pieces")


@pytest.mark.unsanitized
def test_long_work(run_with_shim):
    assert "clGetEventInfo" in failed_in(run_with_shim, "one_core", "warm", "long_work")


@pytest.mark.sweep
def test_the_interpreters_allocations(run_with_shim):
    assert "PyMem_Malloc" in run_with_shim("fault_sweep.py", "cpu", "python", *ORDINARY)


@pytest.mark.unsanitized
@pytest.mark.parametrize("pose", ["cpu", "h100"])
def test_the_first_call(run_with_shim, pose):
    """As an H100 whose compiler refuses PTX, the device also goes through a self-check and falls back."""
    failed = failed_in(run_with_shim, pose, "cold", "first_product")
    assert failed >= {"clGetPlatformIDs", "clCreateContext", "clBuildProgram", "clEnqueueNDRangeKernel"}


@pytest.mark.thorough
@pytest.mark.unsanitized
@pytest.mark.skipif(clgemm.default_device().platform != "Intel(R) OpenCL", reason="it needs Intel's runtime")
def test_the_queues_of_direct_launches(run_with_shim):
    failed = failed_in(run_with_shim, "cpu", "cold", "first_product")
    assert failed >= {"clCreateCommandQueue", "clEnqueueNDRangeKernel"}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("start", "scenarios", "also_failed"),
    [
        ("warm", [*ORDINARY, *CUDA_SCENARIOS], {"cuMemHostAlloc", "cuEventQuery", "cuGraphRetainUserObject"}),
        ("python", CUDA_SCENARIOS, {"PyMem_Malloc"}),
        ("cold", ["first_product"], {"cuInit", "cuStreamCreate", "clGetProgramInfo", "cuModuleLoadDataEx"}),
    ],
    ids=["warm", "python", "cold"],
)
def test_cuda(run_with_shim, start, scenarios, also_failed):
    failed = set(run_with_shim("fault_sweep.py", "cuda", start, *scenarios, CLGEMM_DEVICE="cuda"))
    assert failed >= {"cuMemAlloc", "cuLaunchKernelEx", *also_failed}
