"""The first use of CUDA in a process. These depend on their order."""

import os

import numpy as np
import pytest
import shim
from fake_cuda import Array, Streamless

import clgemm


def test_other_programs_never_load_libcuda(state):
    x = clgemm.to_device(np.ones((4, 4), "f"))
    assert np.from_dlpack(clgemm.gemm(x, x), device="cpu").sum() == 64 and clgemm.devices()
    clgemm.synchronize(), clgemm.release_memory()
    assert state.cuda_loads == 0


@pytest.mark.parametrize(
    ("library", "message"),
    [
        (shim.CUDA_MISSING, "needs NVIDIA's driver, which cannot be loaded: .*libcuda.so.1"),
        (shim.CUDA_TOO_OLD, "lacks cuLaunchKernelEx.* CUDA 11.8 or later"),
    ],
)
def test_an_unfit_libcuda(state, monkeypatch, library, message):
    monkeypatch.setattr(state, "cuda", library)
    with pytest.raises(clgemm.NoDeviceError, match=message):
        clgemm.to_device([1.0], "cuda")
    with pytest.raises(clgemm.NoDeviceError, match=message):
        clgemm.topk(Array(np.ones(4, "f")), 1)


def test_no_such_ordinal():
    with pytest.raises(ValueError, match="no device cuda:1; CUDA has 1"):
        clgemm.to_device([1.0], "cuda:1")


def test_no_compiler_for_that_gpu(state, monkeypatch):
    monkeypatch.setattr(state, "cuda_name", b"Another GPU")
    with pytest.raises(clgemm.NoDeviceError, match=r"does not list Another GPU; install libnvidia-opencl"):
        clgemm.to_device([1.0], "cuda")


def test_it_opens_after_those_failures(cuda):
    assert clgemm.to_device(Array([1.0])).device is cuda is clgemm.to_device([1.0], "cuda:0").device
    assert cuda not in clgemm.devices() and cuda is not clgemm.default_device()


def test_two_devices_are_both_named(cuda):
    x = np.ones((4, 4), "f")
    with pytest.raises(ValueError, match=r"a is on <clgemm.Device cuda:0.* and b is on <clgemm.Device 0"):
        clgemm.gemm(Array(x), clgemm.to_device(x, 0))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_never_calls_cuda(state, cuda):
    x = Array(np.ones((4, 4), "f"))
    held = [clgemm.gemm(x, x), clgemm.to_device(Streamless([1.0]))]
    clgemm.to_device(Streamless([2.0]))
    if not (child := os.fork()):
        try:
            for call in (
                lambda: clgemm.gemm(x, x),
                lambda: held[0].numpy(),
                lambda: held[0].__dlpack__(),
                lambda: clgemm.empty(1, "uint8", cuda),
                lambda: clgemm.synchronize(cuda),
            ):
                with pytest.raises(clgemm.DeviceError, match="fork"):
                    call()
            held.clear()
            clgemm.release_memory(cuda)
            os._exit(state.misused_call is not None)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert (held[0].numpy() == 4).all()
