"""DLPack's Python protocol, both ways. The extension reads and writes the capsules."""

from typing import Any

from numpy.typing import NDArray

from clgemm import _core
from clgemm._core import DeviceArray

_CPU, _OPENCL = 1, 4
# Pinned memory of CUDA and ROCm is the host's too.
_ON_HOST = (_CPU, 3, 11)


def dlpack_device(array: DeviceArray) -> tuple[int, int]:
    listed = _core.devices()
    return _OPENCL, listed.index(array.device) if array.device in listed else 0


def dlpack(
    array: DeviceArray,
    *,
    stream: None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    if stream is not None:
        raise BufferError(f"stream is {stream!r}, but DLPack defines no streams for OpenCL; pass None")
    is_versioned, own = max_version is not None and max_version[0] >= 1, dlpack_device(array)
    if dl_device == (_CPU, 0):
        if copy is not None and not copy:
            raise BufferError("a DeviceArray cannot be exported to the host without a copy")
        return _core.to_dlpack(array.numpy(), (_CPU, 0), is_versioned, True)
    if dl_device not in (None, own):
        raise BufferError(f"dl_device is {dl_device}, but must be the array's, {own}, or the host, (1, 0)")
    exported = array.copy() if copy else array
    # The consumer has no queue of ours to follow.
    if exported._link is not None:
        exported._link.before_use()
    _core.synchronize(array.device)
    return _core.to_dlpack(exported, own, is_versioned, bool(copy))


def host_view(x: Any, name: str) -> NDArray[Any]:
    """Return a read-only view of another library's array, which it keeps alive."""
    device_type, _ = x.__dlpack_device__()
    if device_type not in _ON_HOST:
        raise TypeError(
            f"{name} (a {type(x).__name__}) is on DLPack's device type {device_type!r}, which clgemm cannot "
            "read; copy it to the host"
        )
    try:
        capsule = x.__dlpack__(max_version=(1, 1))
    except TypeError:  # from before DLPack 1.0
        capsule = x.__dlpack__()
    return _core.from_dlpack(capsule, name)
