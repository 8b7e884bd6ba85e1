"""What PyTorch and CuPy say of their current streams. Neither is imported here."""

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from clgemm import _core


class _Recent(threading.local):
    """CuPy destroys a stream with its object, and the core may still have this thread's last one."""

    def __init__(self) -> None:
        self.streams: defaultdict[int, deque[Any]] = defaultdict(lambda: deque(maxlen=2))


_recent = _Recent()
_core_asks_torch = False


def _torch_stream(ordinal: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream)


def _cupy_stream(ordinal: int) -> int:
    stream, recent = sys.modules["cupy"].cuda.get_current_stream(ordinal), _recent.streams[ordinal]
    if not recent or recent[-1] is not stream:
        recent.append(stream)
    return int(stream.ptr)


def stream_to_import_on(x: Any, ordinal: int) -> int:
    """The core never gets this one, so it must not displace those that are kept."""
    if is_a(x, "cupy", "ndarray"):
        return int(sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)
    return _torch_stream(ordinal) if is_a(x, "torch", "Tensor") else 0


def is_a(x: Any, module: str, kind: str) -> bool:
    return isinstance(x, getattr(sys.modules.get(module), kind, ()))


def stream_source(x: Any) -> Callable[[int], int] | None:
    """Return the function that gives the current stream of x's library on a GPU, if it has one."""
    return (
        _torch_stream if is_a(x, "torch", "Tensor") else _cupy_stream if is_a(x, "cupy", "ndarray") else None
    )


def ambient_stream(ordinal: int) -> int:
    """For a call without their arrays, which must join their capture too."""
    global _core_asks_torch
    cuda = None if _core_asks_torch else getattr(sys.modules.get("torch"), "cuda", None)
    if cuda and cuda.is_initialized():
        _core_asks_torch = _core.know_tensor_type(sys.modules["torch"].Tensor, True)
        if stream := _torch_stream(ordinal):
            return stream
    return _cupy_stream(ordinal) if hasattr(sys.modules.get("cupy"), "cuda") else 0


def stream_object(tensor: Any) -> Any:
    return sys.modules["torch"].cuda.current_stream(tensor.device)
