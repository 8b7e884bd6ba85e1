"""Two array libraries on the shim's stand-in for libcuda, both of which speak DLPack on a CUDA device.

`Array` has a current stream, and passes for CuPy's. `Streamless` tells none, as JAX's.
"""

import ctypes
import sys
import threading
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

NON_BLOCKING, LEGACY = 1, 1
_library = None
_current = threading.local()
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def install(state):
    global _library
    _library = state.library
    cuda = SimpleNamespace(get_current_stream=lambda _: current_stream())
    sys.modules["cupy"] = SimpleNamespace(ndarray=Array, cuda=cuda)


def cu(name, *arguments):
    """Integers are passed as pointers, which suits the narrower ones too."""
    passed = [c_void_p(each) if isinstance(each, int) else each for each in arguments]
    code = getattr(_library, f"stand_in_cu{name}")(*passed)
    assert code == 0, f"cu{name} gave {code}"


def made_by(name, *arguments):
    cu(name, byref(handle := c_void_p()), *arguments)
    return handle.value


def is_allocated(address):
    return _library.stand_in_cuPointerGetAttribute(byref(c_size_t()), 2, c_void_p(address)) == 0


def memory_at(address, shape, dtype):
    """Return a NumPy view, through which a test sees what has run so far."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


class Stream:
    def __init__(self, ptr=None, flags=NON_BLOCKING):
        self.is_owned = ptr is None
        self.ptr = made_by("StreamCreate", flags) if self.is_owned else ptr

    def __del__(self):
        if self.is_owned and not sys.is_finalizing():
            cu("StreamDestroy", self.ptr)

    def __enter__(self):
        self.outer, _current.stream = current_stream(), self
        return self

    def __exit__(self, *_):
        _current.stream, self.outer = self.outer, None

    def synchronize(self):
        cu("StreamSynchronize", self.ptr)

    def precede(self, other):
        event = made_by("EventCreate", 0)
        cu("EventRecord", event, self.ptr)
        cu("StreamWaitEvent", other, event, 0)
        cu("EventDestroy", event)


DEFAULT_STREAM = Stream(0)


def current_stream():
    return getattr(_current, "stream", DEFAULT_STREAM)


class Graph:
    def __init__(self):
        self.handle = c_void_p()

    def replay(self):
        cu("GraphLaunch", self.handle, current_stream().ptr)

    def destroy(self):
        cu("GraphDestroy", self.handle)


@contextmanager
def capture():
    """Capture the current stream. It is an error if that was invalidated."""
    graph, has_failed = Graph(), True
    cu("StreamBeginCapture", current_stream().ptr)
    try:
        yield graph
        has_failed = False
    finally:
        cu("StreamEndCapture", current_stream().ptr, byref(graph.handle))
        if has_failed:
            graph.destroy()


class Memory:
    """NumPy's views and their capsules keep it alive. It is freed after the work on `stream`, or never."""

    def __init__(self, shape, dtype, stream):
        self.stream = stream
        self.address = made_by("MemAlloc", int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self.__array_interface__ = memory_at(self.address, shape, dtype).__array_interface__

    def __del__(self):
        if self.stream and not sys.is_finalizing():
            self.stream.synchronize()
            cu("MemFree", self.address)


class _OnCuda:
    private_stream = None

    def __init__(self, values):
        values = np.asarray(values)
        self.now = np.asarray(Memory(values.shape, values.dtype, self.private_stream))
        self.address = self.now.ctypes.data
        self.set(values)

    def stream(self):
        return self.private_stream or current_stream()

    def set(self, values):
        """This is only queued."""
        values = np.ascontiguousarray(np.broadcast_to(values, self.now.shape), self.now.dtype)
        cu("MemcpyHtoDAsync", self.address, values.ctypes.data, values.nbytes, self.stream().ptr)

    def get(self):
        values = np.empty_like(self.now)
        cu("MemcpyDtoHAsync", values.ctypes.data, self.address, values.nbytes, self.stream().ptr)
        return values

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        if stream != (self.stream().ptr or LEGACY):
            self.stream().precede(stream)
        capsule = self.now.__dlpack__()
        # A tensor starts with its address, and then its device's type.
        ctypes.c_int32.from_address(_capsule_pointer(capsule, b"dltensor") + 8).value = 2
        return capsule


class Array(_OnCuda):
    def copy_from(self, exporter):
        """Queue a copy of a dense array, and let go of that at once, as DLPack allows."""
        capsule = exporter.__dlpack__(stream=self.stream().ptr or LEGACY)
        address = c_void_p.from_address(_capsule_pointer(capsule, b"dltensor")).value
        cu("MemcpyAsync", self.address, address, self.now.nbytes, self.stream().ptr)
        return self


class Streamless(_OnCuda):
    def __init__(self, values):
        self.private_stream = Stream()
        super().__init__(values)
