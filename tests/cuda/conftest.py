import os

import pytest

import clgemm

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session")
def cuda():
    try:
        return clgemm.empty(0, "uint8", "cuda").device
    except clgemm.NoDeviceError:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def torch(cuda):
    module = pytest.importorskip("torch")
    yield module
    module.cuda.synchronize()


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.fixture
def jax(cuda):
    return pytest.importorskip("jax")
