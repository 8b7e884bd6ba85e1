import gc
from ctypes import byref, c_int

import fake_cuda
import numpy as np
import pytest

import clgemm
from clgemm import quant


@pytest.fixture(autouse=True)
def state(request):
    """No check may break a rule of the stand-in's, or change the thread's context or its mode of capture."""
    state = request.config.shim
    fake_cuda.install(state)
    state.misused_call = None
    yield state
    gc.collect()
    fake_cuda.cu("ThreadExchangeStreamCaptureMode", byref(mode := c_int(0)))
    assert (state.misused_call, fake_cuda.made_by("CtxGetCurrent"), mode.value) == (None, None, 0)


@pytest.fixture
def cuda():
    """The device, with nothing queued, pooled or cached."""
    device = clgemm.empty(0, "uint8", "cuda").device
    clgemm._core.set_tuning(device, [])
    clgemm.synchronize(device)
    clgemm.release_memory(device)
    gc.freeze()
    return device


@pytest.fixture
def weights(cuda):
    """Makes resident weights of (32, 6) that all have one value."""
    params = quant.QParams(1.0, bits=4)
    return lambda value: quant.quantize(clgemm.to_device(np.full((32, 6), value, "f"), cuda), params)
