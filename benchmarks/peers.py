"""NumPy, CLBlast, ONNX Runtime and llama.cpp as contenders. One that is absent is left out, with a notice."""

import ctypes
import functools
import importlib.util
import math
from ctypes import byref, c_float, c_size_t, c_uint64, c_void_p
from typing import Any

import ggml
import numpy as np
from method import Contender, copies, host_copies
from operands import Array, Shape, operands, require_within, sampled_error

import clgemm
from clgemm import quant
from clgemm.quant._checkpoints import _gguf_blocks


class _ClBlast:
    """SGEMM on clgemm's default device, through the system's OpenCL loader."""

    def __init__(self) -> None:
        self.blast, self.cl = ctypes.CDLL("libclblast.so.1"), ctypes.CDLL("libOpenCL.so.1")
        for name in ("clCreateContext", "clCreateCommandQueue", "clCreateBuffer"):
            getattr(self.cl, name).restype = c_void_p
        device = self._find_device()
        self.context = c_void_p(self.cl.clCreateContext(None, 1, byref(device), None, None, None))
        self.queue = c_void_p(self.cl.clCreateCommandQueue(self.context, device, c_uint64(0), None))

    def _find_device(self) -> c_void_p:
        platforms, device, name = (c_void_p * 16)(), c_void_p(), ctypes.create_string_buffer(256)
        self.cl.clGetPlatformIDs(16, platforms, None)
        for platform in map(c_void_p, filter(None, platforms)):
            self.cl.clGetPlatformInfo(platform, 0x0902, c_size_t(256), name, None)
            if name.value.decode() == clgemm.default_device().platform:
                self.cl.clGetDeviceIDs(platform, c_uint64(0xFFFFFFFF), 1, byref(device), None)
                return device
        raise OSError("the system's OpenCL loader does not list this device")

    def buffer(self, x: Array) -> c_void_p:
        copy_host_pointer = c_uint64(32)
        return c_void_p(
            self.cl.clCreateBuffer(
                self.context, copy_host_pointer, c_size_t(x.nbytes), c_void_p(x.ctypes.data), None
            )
        )

    def multiply(self, shape: Shape, a: c_void_p, b: c_void_p, c: c_void_p) -> None:
        m, n, k, batches = (c_size_t(size) for size in (*shape[:3], math.prod(shape.batches)))
        matrices = [(a, k, shape.m * shape.k), (b, n, shape.k * shape.n), (c, n, shape.m * shape.n)]
        described = [
            [x, c_size_t(0), pitch, *[c_size_t(size)] * bool(shape.batches)] for x, pitch, size in matrices
        ]
        function = self.blast.CLBlastSgemmStridedBatched if shape.batches else self.blast.CLBlastSgemm
        row_major, as_is = 101, 111
        code = function(
            row_major,
            as_is,
            as_is,
            m,
            n,
            k,
            c_float(1),
            *described[0],
            *described[1],
            c_float(0),
            *described[2],
            *[batches] * bool(shape.batches),
            byref(self.queue),
            None,
        )
        if code:
            raise RuntimeError(f"CLBlast failed with {code}")


@functools.cache
def _open_clblast() -> _ClBlast | None:
    try:
        return _ClBlast()
    except OSError as error:
        print(f"CLBlast is left out: {error}")
        return None


def clblast(shape: Shape) -> dict[str, Contender]:
    """float32. Its operands and result stay on the device."""
    library = _open_clblast()
    if not library:
        return {}
    a, b = operands(shape, "float32")
    result = library.buffer(np.empty((*shape.batches, shape.m, shape.n), np.float32))
    arguments = [(shape, library.buffer(a), library.buffer(b), result) for _ in copies(a.nbytes + b.nbytes)]
    return {"CLBlast": Contender(library.multiply, arguments, lambda: library.cl.clFinish(library.queue))}


@functools.cache
def _has_onnx_runtime() -> bool:
    found = all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))
    if not found:
        print("ONNX Runtime is left out: it is not installed")
        return False
    import onnxruntime

    # Each set of operands has a session. One pool for all stays awake between calls, as within a model.
    onnxruntime.set_global_thread_pool_sizes(0, 1)
    return True


def _in_onnx_runtime(
    operator: str, a: Array, constants: dict[str, Array], result_dtype: str, **attributes: Any
) -> Contender:
    """One node, whose constants ONNX Runtime packs ahead."""
    import onnxruntime
    from onnx import helper, numpy_helper

    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False
    a_type, result_type = (helper.np_dtype_to_tensor_dtype(np.dtype(x)) for x in (a.dtype, result_dtype))
    graph = helper.make_graph(
        [helper.make_node(operator, ["a", *constants], ["y"], **attributes)],
        "product",
        [helper.make_tensor_value_info("a", a_type, None)],
        [helper.make_tensor_value_info("y", result_type, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    nbytes = a.nbytes + sum(array.nbytes for array in constants.values())
    arguments = [(a.copy(), onnxruntime.InferenceSession(model, options)) for _ in copies(nbytes)]
    return Contender(lambda a, session: session.run(None, {"a": a})[0], arguments)


def onnx_node(
    operator: str, a: Array, constants: dict[str, Array], result_dtype: str, **attributes: Any
) -> Contender | None:
    return (
        _in_onnx_runtime(operator, a, constants, result_dtype, **attributes) if _has_onnx_runtime() else None
    )


def onnx_runtime(name: str, a: Array, b: Array) -> dict[str, Contender | None]:
    """MatMulInteger on a uint8 a.

    Without VNNI its sums with an int8 b saturate. That is another product, so it is left blank.
    """
    if not _has_onnx_runtime():
        return {}
    contender = _in_onnx_runtime("MatMulInteger", a, {"b": b}, "int32")
    return {name: contender if sampled_error(contender.result(), a, b) == 0 else None}


def _by_column(w: quant.QuantizedArray) -> tuple[Array, Array]:
    """The codes of q4_0 weights, from 0 to 15, and their scales."""
    return (np.asarray(w.values).T + 8).astype(np.uint8), np.asarray(w.params.scale, np.float32).T


def matmul_nbits(x: Array, w: quant.QuantizedArray) -> dict[str, Contender]:
    """ONNX Runtime on q4_0 weights, at the accuracy level at which it quantizes x to int8 in blocks too."""
    if not _has_onnx_runtime():
        return {}
    (k, n), (codes, scales) = w.shape, _by_column(w)
    constants = {
        "b": (codes[:, ::2] | codes[:, 1::2] << 4).reshape(n, k // 32, 16),
        "scales": scales.flatten(),
    }
    attributes = {"K": k, "N": n, "bits": 4, "block_size": 32, "accuracy_level": 4}
    contender = _in_onnx_runtime("MatMulNBits", x, constants, "float32", domain="com.microsoft", **attributes)
    require_within(sampled_error(contender.result(), x, np.asarray(w.dequantize())), 0.02, "MatMulNBits")
    return {"MatMulNBits": contender}


@functools.cache
def open_ggml() -> ggml.Library | None:
    try:
        return ggml.Library()
    except OSError as error:
        print(f"llama.cpp is left out: {error}")
        return None


def llama_cpp(x: Array, w: quant.QuantizedArray) -> dict[str, Contender]:
    """On a GGUF type, repacked as for a model. It quantizes x in blocks, and writes into one array."""
    library = open_ggml()
    if not library:
        return {}
    (name, blocks), out = _gguf_blocks.encode(w.T), np.empty((len(x), w.shape[1]), np.float32)
    arguments = [
        (ggml.Layer(library, len(x), w.shape, name, blocks), x.copy(), out) for _ in copies(blocks.nbytes)
    ]
    contender = Contender(ggml.Layer.__call__, arguments)
    require_within(sampled_error(contender.result(), x, np.asarray(w.dequantize())), 0.02, "llama.cpp")
    return {"llama.cpp": contender}


def numpy(a: Array, b: Array) -> Contender:
    """It writes into one array, where a fresh result would cost it a page fault for every 4 KiB."""
    out = np.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
    return Contender(functools.partial(np.matmul, out=out), host_copies(a, b))
