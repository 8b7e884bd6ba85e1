"""DLPack's Python protocol, both ways. The extension reads and writes the capsules."""

from typing import Any

from numpy.typing import NDArray

from clgemm import _core, _cuda
from clgemm._core import DeviceArray

_CPU, _CUDA, _OPENCL, _CUDA_MANAGED = 1, 2, 4, 13
_UNKNOWN_STREAM, _DEFAULT_STREAM, _THREADS_STREAM = -1, 1, 2
# Pinned memory of CUDA and ROCm is the host's too.
_ON_HOST = (_CPU, 3, 11)


def dlpack_device(array: DeviceArray) -> tuple[int, int]:
    if array.device._cuda_ordinal is not None:
        return _CUDA, array.device._cuda_ordinal
    listed = _core.devices()
    return _OPENCL, listed.index(array.device) if array.device in listed else 0


def dlpack(
    array: DeviceArray,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    is_versioned, own = max_version is not None and max_version[0] >= 1, dlpack_device(array)
    if stream is not None and own[0] != _CUDA:
        raise BufferError(f"stream is {stream!r}, but DLPack defines no streams for OpenCL; pass None")
    if stream is not None and (type(stream) is not int or not _UNKNOWN_STREAM <= stream < 2**64):
        raise BufferError(f"stream is {stream!r}, but must be the address of a CUDA stream, -1 or None")
    if dl_device == (_CPU, 0):
        if copy is not None and not copy:
            raise BufferError("a DeviceArray cannot be exported to the host without a copy")
        return _core.to_dlpack(array.numpy(), (_CPU, 0), is_versioned, True)
    if dl_device not in (None, own):
        raise BufferError(f"dl_device is {dl_device}, but must be the array's, {own}, or the host, (1, 0)")
    # CUDA's consumers take no negative strides.
    if copy is None and own[0] == _CUDA:
        copy = min(array._description[2], default=0) < 0
    exported = array.copy() if copy else array
    if own[0] == _CUDA:
        # The core reuses nothing that it has lent to a thread's own stream.
        _core.lend_to_stream(
            exported, _THREADS_STREAM if stream == _UNKNOWN_STREAM else stream or _DEFAULT_STREAM
        )
    else:
        # The consumer has no queue of ours to follow.
        if exported._link is not None:
            exported._link.before_use()
        _core.synchronize(array.device)
    return _core.to_dlpack(exported, own, is_versioned, bool(copy))


def is_on_cuda(x: Any) -> bool:
    """An array that cannot say, such as one on several devices, is left to its __array__."""
    try:
        return x.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
    except (AttributeError, BufferError):
        return False


def view(x: Any, name: str, may_write: bool) -> NDArray[Any] | DeviceArray:
    """Return a view of another library's array, which it keeps alive."""
    device_type, ordinal = x.__dlpack_device__()
    options, source = {}, None
    if device_type in (_CUDA, _CUDA_MANAGED):
        source = _cuda.stream_source(x)
        options["stream"] = _cuda.stream_to_import_on(x, ordinal) or _DEFAULT_STREAM
    elif device_type not in _ON_HOST:
        raise TypeError(
            f"{name} (a {type(x).__name__}) is on DLPack's device type {device_type!r}, which clgemm cannot "
            "read; copy it to the host"
        )
    try:
        capsule = x.__dlpack__(max_version=(1, 1), **options)
    except TypeError:  # from before DLPack 1.0
        capsule = x.__dlpack__(**options)
    return _core.from_dlpack(capsule, name, may_write, source)
