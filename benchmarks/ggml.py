"""llama.cpp's product on a CPU, through its ggml libraries.

Build them for this processor, as llama.cpp does by default, with -DBUILD_SHARED_LIBS=ON, and put their
folder on LD_LIBRARY_PATH.
"""

import ctypes
import weakref
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from operands import Array

import clgemm


class _Room(ctypes.Structure):
    """For the descriptions of tensors and graphs, but not for their data."""

    _fields_ = (("bytes", c_size_t), ("memory", c_void_p), ("holds_no_data", c_bool))


_DROP_MESSAGE = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *arguments: None)
_SIGNATURES: dict[str, list[Any]] = {
    "log_set": [c_void_p] * 2,
    "init": [_Room],
    "free": [c_void_p],
    "new_tensor_3d": [c_void_p, c_int, c_int64, c_int64, c_int64],
    "mul_mat": [c_void_p] * 3,
    "mul_mat_id": [c_void_p] * 4,
    "new_graph": [c_void_p],
    "build_forward_expand": [c_void_p] * 2,
    "backend_cpu_init": [],
    "backend_cpu_reg": [],
    "backend_cpu_buffer_type": [],
    "backend_cpu_set_n_threads": [c_void_p, c_int],
    "backend_get_device": [c_void_p],
    "backend_reg_get_proc_address": [c_void_p, c_char_p],
    "backend_dev_supports_op": [c_void_p] * 2,
    "backend_alloc_ctx_tensors_from_buft": [c_void_p] * 2,
    "backend_buffer_free": [c_void_p],
    "backend_tensor_set": [c_void_p, c_void_p, c_size_t, c_size_t],
    "backend_tensor_get": [c_void_p, c_void_p, c_size_t, c_size_t],
    "backend_graph_compute": [c_void_p] * 2,
}


class Library:
    """Its functions less their prefix, and a back end with a thread for each core."""

    def __init__(self) -> None:
        library = ctypes.CDLL("libggml-cpu.so")
        self.call = {name: library[f"ggml_{name}"] for name in _SIGNATURES}
        for name, function in self.call.items():
            function.argtypes = _SIGNATURES[name]
            function.restype = c_bool if name == "backend_dev_supports_op" else c_void_p
        self.call["log_set"](_DROP_MESSAGE, None)
        self.backend = self.call["backend_cpu_init"]()
        self.device = self.call["backend_get_device"](self.backend)
        self.call["backend_cpu_set_n_threads"](
            self.backend, clgemm.default_device()._details["compute_units"]
        )

    def buffer_types(self) -> list[int]:
        """Those that repack weights for the processor, best first, then the plain one."""
        address = self.call["backend_reg_get_proc_address"](
            self.call["backend_cpu_reg"](), b"ggml_backend_dev_get_extra_bufts"
        )
        listed = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(self.device)
        types: list[int] = []
        while listed[len(types)]:
            types.append(listed[len(types)])
        return [*types, self.call["backend_cpu_buffer_type"]()]


class Layer:
    """float32 rows times the blocks of a GGUF type, in the first kind of buffer that takes them.

    With a `shape` of (E, K, N), each row has `chosen` experts.
    """

    def __init__(
        self, library: Library, rows: int, shape: tuple[int, ...], name: str, blocks: Array, chosen: int = 0
    ) -> None:
        from gguf import GGMLQuantizationType as Types

        experts, k, n = (1, *shape)[-3:]
        self.call, self.backend = library.call, library.backend
        buffer_types = library.buffer_types()
        for buffer_type in buffer_types:
            constants, activations = self._new_context(), self._new_context()
            w = self.call["new_tensor_3d"](constants, Types[name.upper()], k, n, experts)
            if chosen:
                self.x = self.call["new_tensor_3d"](activations, Types.F32, k, 1, rows)
                self.ids = self.call["new_tensor_3d"](activations, Types.I32, chosen, rows, 1)
                self.y = self.call["mul_mat_id"](activations, w, self.x, self.ids)
            else:
                self.x = self.call["new_tensor_3d"](activations, Types.F32, k, rows, 1)
                self.y = self.call["mul_mat"](activations, w, self.x)
            self._allocate(constants, buffer_type)
            if self.call["backend_dev_supports_op"](library.device, self.y):
                break
        self.graph = self.call["new_graph"](activations)
        self.call["build_forward_expand"](self.graph, self.y)
        self._allocate(activations, buffer_types[-1])
        self.call["backend_tensor_set"](w, blocks.ctypes.data, 0, blocks.nbytes)

    def _new_context(self) -> Any:
        context = self.call["init"](_Room(1 << 20, None, True))
        weakref.finalize(self, self.call["free"], context)
        return context

    def _allocate(self, context: int, buffer_type: int) -> None:
        buffer = self.call["backend_alloc_ctx_tensors_from_buft"](context, buffer_type)
        weakref.finalize(self, self.call["backend_buffer_free"], buffer)

    def __call__(self, x: Array, out: Array, ids: Array | None = None) -> Array:
        if ids is not None:
            self.call["backend_tensor_set"](self.ids, ids.ctypes.data, 0, ids.nbytes)
        self.call["backend_tensor_set"](self.x, x.ctypes.data, 0, x.nbytes)
        self.call["backend_graph_compute"](self.backend, self.graph)
        self.call["backend_tensor_get"](self.y, out.ctypes.data, 0, out.nbytes)
        return out
