"""DLPack in both directions, against NumPy and PyTorch."""

import ctypes
import gc
import importlib.util
import sys
import weakref

import numpy as np
import pytest
from reference import assert_same, needs_opencl_queue, small_integers

import clgemm
from clgemm import quant

X = np.arange(24, dtype=np.float32).reshape(4, 6)
needs_numpy_2_1 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="from_dlpack has no device"
)


class OnlyDLPack:
    dequantize = None  # as PyTorch's tensors have one

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Unversioned(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Downloaded(OnlyDLPack):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(dl_device=(1, 0), **options)

    def __dlpack_device__(self):
        return 1, 0


@pytest.fixture
def torch():
    """PyTorch is too large to be among the tools that --require-tools insists on."""
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    return importlib.import_module("torch")


@pytest.mark.parametrize("wrap", [OnlyDLPack, Unversioned])
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u4", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_host_arrays_are_read(wrap, dtype):
    whole = X.astype(dtype)
    for x in (whole, whole.T, whole[::-1, 1::2], whole[2, 3, ...], whole[:0]):
        assert_same(clgemm.to_device(wrap(x)), x)


@pytest.mark.sweep
def test_every_function_takes_them(rng):
    a, b, c = small_integers(rng, (3, 8, 8), "float32")
    wrapped = [OnlyDLPack(x) for x in (a, b, c)]
    assert_same(clgemm.gemm(*wrapped), a @ b + c)
    assert_same(clgemm.to_device(a) @ wrapped[1], a @ b)
    assert_same(clgemm.prepare(wrapped[1]).numpy(), b)
    assert clgemm.TensorInfo.of(wrapped[0]) == clgemm.TensorInfo.of(a)
    assert clgemm.Dequantize(OnlyDLPack(X[1])) == clgemm.Dequantize(X[1])
    assert quant.calibrate(wrapped[:2]) == quant.calibrate([a, b])
    assert_same(quant.quantize(wrapped[0]).values, quant.quantize(a).values)
    assert quant.compare(wrapped[0], a).max_error == 0


@pytest.mark.sweep
def test_convolutions_take_them():
    x, w, bias = map(OnlyDLPack, (X[None, None], X[None, None, :1, :2], X[0, 2:3]))
    weights = quant.quantize(w, quant.QParams([1.0], bits=4, axis=0))
    for result in (
        clgemm.conv2d(x, w, bias),
        clgemm.conv2d(x, clgemm.PackedFilters(w), bias),
        quant.conv2d(x, weights, bias),
    ):
        assert_same(result[0, 0], X[:, 1:] + 2)


@pytest.mark.parametrize("wrap", [OnlyDLPack, Unversioned])
def test_an_input_is_held_only_while_it_is_needed(wrap):
    x = X.copy()
    alive, view = weakref.ref(x), clgemm._foreign.adopt(wrap(x), "x")
    assert np.shares_memory(view, x) and not view.flags.writeable
    del x
    assert alive() is not None
    del view
    assert alive() is None


def test_what_cannot_be_read_is_refused():
    class OnRocm(OnlyDLPack):
        def __dlpack_device__(self):
            return 10, 0

    class NoCapsule(OnlyDLPack):
        def __dlpack__(self, **options):
            return "text"

    with pytest.raises(TypeError, match=r"gemm: b \(a OnRocm\).*copy it to the host"):
        clgemm.gemm(X, OnRocm(X.T))
    with pytest.raises(TypeError, match="not an unused DLPack capsule"):
        clgemm.topk(NoCapsule(X), 1)
    with pytest.raises(TypeError, match="out must be a NumPy array or a DeviceArray"):
        clgemm.gemm(X, X.T, out=(X @ X.T).tolist())


@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it has no read-only flag to export"
)
def test_they_are_outs_unless_they_are_read_only():
    memory = np.zeros((len(X), 2 * len(X)), np.float32)
    out = OnlyDLPack(memory[:, ::2])
    assert clgemm.gemm(X, X.T, out=out) is out
    assert_same(memory[:, ::2], X @ X.T)
    memory.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        clgemm.gemm(X, X.T, out=OnlyDLPack(memory[:, ::2]))


@needs_numpy_2_1
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "c8"])
def test_numpy_copies_it(dtype):
    x = X.astype(dtype)
    d = clgemm.to_device(x)
    for view, expected in [(d, x), (d.T, x.T), (d[::-1, 1::2], x[::-1, 1::2]), (d[:0], x[:0])]:
        assert_same(np.from_dlpack(view, device="cpu"), expected)
    np.from_dlpack(d, device="cpu")[...] = 0
    assert_same(d, x)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"])
def test_small_floats_go_there_and_back(dtype):
    x = np.float32([[1, 2], [4, 0.5]]).astype(dtype)
    assert_same(clgemm.to_device(Downloaded(clgemm.to_device(x).T)), x.T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dl_device": (1, 0), "copy": False}, "without a copy"),
        ({"dl_device": (2, 0)}, "dl_device"),
        ({"stream": 1}, "stream"),
    ],
)
@needs_opencl_queue
def test_exports_that_are_refused(options, message):
    with pytest.raises(BufferError, match=message):
        clgemm.to_device(X).__dlpack__(**options)


def test_packed_dtypes_are_not_exported():
    with pytest.raises(BufferError, match="float4_e2m1fn"):
        clgemm.empty(4, "float4_e2m1fn").__dlpack__()


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
    )


def tensor_in(capsule):
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(Tensor), ctypes.py_object, ctypes.c_char_p)
    return open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents


@pytest.mark.parametrize("steps", ["close", "take close delete", "take delete close", "delete close"])
def test_an_export_lets_go_once(steps):
    """The last is what PyTorch does when it refuses the device."""
    rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
    d = clgemm.to_device(X)
    before, capsule = sys.getrefcount(d), d.__dlpack__()
    tensor = tensor_in(capsule)
    assert sys.getrefcount(d) == before + 1
    for step in steps.split():
        if step == "take":
            rename(("PyCapsule_SetName", ctypes.pythonapi))(capsule, b"used_dltensor")
        elif step == "delete":
            tensor.deleter(ctypes.addressof(tensor))
        else:
            capsule = None
    assert sys.getrefcount(d) == before


@needs_opencl_queue
def test_the_export_holds_the_cl_mem_and_keeps_it_from_the_pool():
    cl = pytest.importorskip("pyopencl")
    view = clgemm.to_device(X)[:0:-1, 2:]
    device, capsule = view.__dlpack_device__(), view.__dlpack__()
    del view
    gc.collect()
    queue = clgemm.to_device(np.zeros_like(X)).to_pyopencl().queue
    tensor = tensor_in(capsule)
    assert tuple(tensor.device) == device == (4, clgemm.devices().index(clgemm.default_device()))
    assert (tensor.shape[: tensor.ndim], tensor.strides[:2], tensor.byte_offset) == ([3, 4], [-6, 1], 80)
    assert tensor.dtype[:] == [2, 32, 1, 0]
    whole = np.empty_like(X)
    cl.enqueue_copy(queue, whole, cl.Buffer.from_int_ptr(tensor.data))
    assert_same(whole, X)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_pytorch_tensors(rng, torch, dtype):
    x = small_integers(rng, (8, 16), "float32")
    tensor = torch.from_numpy(x).to(getattr(torch, dtype))
    d = clgemm.to_device(tensor[1:, ::2].T)
    assert_same(d, x.astype(dtype)[1:, ::2].T)
    assert_same(clgemm.gemm(tensor, tensor.T, out_dtype="float32"), x @ x.T)
    assert_same(quant.quantize(tensor, quant.QParams(1.0)).dequantize(), x)
    back = torch.from_dlpack(d.__dlpack__(dl_device=(1, 0)))
    assert back.dtype == tensor.dtype and back.float().tolist() == x[1:, ::2].T.tolist()


def test_pytorch_in_layers_and_the_operator(rng, torch):
    x = small_integers(rng, (8, 8), "float32")
    tensor, w = torch.from_numpy(x), quant.quantize(x, quant.QParams(1.0))
    assert_same(quant.linear(tensor, w, tensor[0].bfloat16()), x @ x + x[0])
    assert_same(clgemm.to_device(x) @ tensor, x @ x)
    assert_same(tensor @ clgemm.to_device(x), x @ x)
    for dtype in (torch.float32, torch.bfloat16):
        learned, out = tensor.to(dtype, copy=True).requires_grad_(), torch.zeros(8, 8, dtype=dtype)
        assert clgemm.gemm(learned, learned, out=out) is out and torch.equal(out, learned @ learned)
        with pytest.raises(ValueError, match="requires gradients"):
            clgemm.gemm(out, out, out=learned)


def test_pytorch_tensors_whose_memory_is_not_their_value(rng, torch):
    x = small_integers(rng, (8, 8), "float32")
    tensor, mixed = torch.from_numpy(x), torch.from_numpy(x + 1j * x.T)
    for _ in range(2):  # The core reads a type by itself once it has met it.
        assert_same(clgemm.gemm(torch.nn.Parameter(tensor), tensor[:1].expand(8, 8)), x @ x[[0] * 8])
        assert_same(clgemm.gemm(mixed.conj().imag, tensor), -x.T @ x)
        assert_same(clgemm.matmul(mixed.conj(), mixed), mixed.numpy().conj() @ mixed.numpy())
        assert clgemm.gemm(tensor[:0], tensor).shape == (0, 8)
        with pytest.raises(ValueError, match="lazy view"):
            clgemm.gemm(tensor, tensor, out=mixed.conj().imag)
        for without_memory in (tensor.to_sparse(), tensor.to("meta")):
            with pytest.raises((TypeError, ValueError, BufferError)):
                clgemm.gemm(without_memory, tensor)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_in_convolutions(rng, torch, dtype):
    shapes = (2, 4, 6, 6), (6, 2, 3, 3), 6
    operands = [torch.from_numpy(small_integers(rng, shape, "float32")) for shape in shapes]
    options = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
    expected = torch.nn.functional.conv2d(*operands, **options).numpy().astype(dtype)
    assert_same(clgemm.conv2d(*(each.to(getattr(torch, dtype)) for each in operands), **options), expected)


@needs_opencl_queue
def test_pytorch_refuses_device_memory_and_does_no_harm(torch):
    d = clgemm.to_device(X)
    with pytest.raises(RuntimeError):
        torch.from_dlpack(d)
    gc.collect()
    assert_same(d, X)
