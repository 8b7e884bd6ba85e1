"""Device memory that is shared with PyOpenCL, which is imported only to make an array of its kind."""

from __future__ import annotations

import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from clgemm import _core
from clgemm._core import Device, DeviceArray
from clgemm.typing import PyOpenCLArray

# By the addresses of a cl_context and a cl_device_id. A Device retains its context, so they stay unique.
_devices: weakref.WeakValueDictionary[tuple[int, int], Device] = weakref.WeakValueDictionary()
_devices_lock = threading.RLock()
# Keeps a Device, and so its programs, while PyOpenCL's queues and arrays that it has met live. Each of those
# holds a Context object. The key is the ids of that and of the Device.
_users: dict[tuple[int, int], Device] = {}


def is_array(x: Any) -> bool:
    module = sys.modules.get("pyopencl.array")
    return module is not None and isinstance(x, module.Array)


def _queue_of(device: Device) -> Any:
    """Return the device's own queue as PyOpenCL's object. Arrays in its context then map to `device`."""
    import pyopencl as cl

    queue = cl.CommandQueue.from_int_ptr(device._queue)
    with _devices_lock:
        _devices.setdefault((queue.context.int_ptr, queue.device.int_ptr), device)
    return queue


def _keep_while_used(device: Device, context: Any) -> None:
    key = id(context), id(device)
    if key not in _users and device not in _core.devices():
        _users[key] = device
        weakref.finalize(context, _let_go, key).atexit = False


def _let_go(key: tuple[int, int]) -> None:
    """Whatever else holds the Device, such as a layer that once ran on it, need not hold its pool."""
    device = _users.pop(key, None)
    if device is not None and device not in list(_users.values()):
        _core.release_memory(device)


def _device_of(array: Any, name: str) -> Device:
    """Each context has one Device, which works on the first queue that it meets, if that is in-order."""
    import pyopencl as cl

    context, queue = array.context, array.queue
    if queue is None and len(context.devices) > 1:
        raise ValueError(f"{name} has no queue, and its context has several devices; use its with_queue()")
    cl_device = context.devices[0] if queue is None else queue.device
    key = context.int_ptr, cl_device.int_ptr
    with _devices_lock:
        if (device := _devices.get(key)) is None:
            if queue is None or queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
                queue = cl.CommandQueue(context, cl_device)
            device = _devices[key] = _core.device_on_queue(queue.int_ptr)
    _keep_while_used(device, context)
    if array.queue is not None:
        _keep_while_used(device, array.queue.context)
    return device


def _flush_queues_of(events: list[Any], waiting: Any) -> None:
    """A command may wait for another queue's event only once that queue has been flushed."""
    import pyopencl as cl

    for event in events:
        if event.command_execution_status == cl.command_execution_status.QUEUED:
            # Intel's runtime disowns a queue that has been released, which flushed it.
            with suppress(cl.LogicError):
                if (queue := event.command_queue) is not None and queue != waiting:
                    queue.flush()


def _whole_buffer(memory: Any) -> tuple[Any, int]:
    """Return the buffer that `memory` is or lies in, and where. Overlap can be judged only within one."""
    import pyopencl as cl

    parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
    return cl.Buffer.from_int_ptr((parent or memory).int_ptr), memory.get_info(cl.mem_info.OFFSET)


class _Link:
    """Keeps shared memory alive, and orders our uses of it among PyOpenCL's.

    PyOpenCL's own functions follow an array's events, and a user's kernels the order of its queue.
    """

    def __init__(self, array: Any, device: Device) -> None:
        self.array, self.queue = array, _queue_of(device)
        self.buffer, self.origin_bytes = _whole_buffer(array.base_data)

    def _other_queue(self) -> Any:
        return None if self.array.queue == self.queue else self.array.queue

    def before_use(self) -> None:
        import pyopencl as cl

        events = list(self.array.events)
        if (other := self._other_queue()) is not None:
            events.append(cl.enqueue_marker(other))
        if events:
            _flush_queues_of(events, self.queue)
            cl.enqueue_barrier(self.queue, wait_for=events)

    def after_use(self) -> None:
        import pyopencl as cl

        # add_event() would keep the list short by waiting. The new marker stands for the earlier events
        # instead, except those that hold a transfer's host memory.
        events = self.array.events
        earlier = [event for event in events[:] if type(event) is cl.Event]
        _flush_queues_of(earlier, self.queue)
        done = cl.enqueue_marker(self.queue, wait_for=earlier)
        self.queue.flush()
        if (other := self._other_queue()) is not None:
            cl.enqueue_barrier(other, wait_for=[done])
        events.append(done)
        for event in earlier:
            with suppress(ValueError):  # another thread removed it
                events.remove(event)


def share(array: Any, name: str) -> DeviceArray:
    import pyopencl as cl

    dtype = np.dtype(array.dtype)
    if dtype not in _core.DTYPES:
        raise TypeError(f"{name} has dtype {dtype}, which clgemm does not support")
    device = _device_of(array, name)
    if not array.size:
        return _core.empty(array.shape, dtype, device)
    if not isinstance(array.base_data, cl.MemoryObjectHolder):
        raise TypeError(f"{name} is in shared virtual memory, but must be in a buffer; use another allocator")
    link = _Link(array, device)
    offset_bytes = link.origin_bytes + array.offset
    if any(count % dtype.itemsize for count in (offset_bytes, *array.strides)):
        raise ValueError(
            f"{name} has offset {offset_bytes} and strides {array.strides}, "
            f"but they must be multiples of its item size, {dtype.itemsize}"
        )
    memory = _core.borrow_memory(device, link.buffer.int_ptr, link.buffer.size, link)
    return memory._view(array.shape, dtype, None, offset_bytes, array.strides)


def from_pyopencl(array: PyOpenCLArray) -> DeviceArray:
    """Return a DeviceArray that shares a pyopencl.array.Array's memory, on a Device in its context.

    Each later use is ordered after the array's events and queue, and before what they get next.

    >>> import pyopencl.array
    >>> context = pyopencl.create_some_context(interactive=False)
    >>> queue = pyopencl.CommandQueue(context)
    >>> d = from_pyopencl(pyopencl.array.to_device(queue, np.float32([[1, 2], [3, 4]])))
    >>> (d @ d[0]).to_pyopencl().get()
    array([ 5., 11.], dtype=float32)
    """
    if not is_array(array):
        raise TypeError(f"from_pyopencl: array must be a pyopencl.array.Array, not a {type(array).__name__}")
    return share(array, "from_pyopencl: array")


def to_pyopencl(array: DeviceArray) -> Any:
    import pyopencl as cl
    from pyopencl.array import Array

    if array.device._cuda_ordinal is not None:
        raise TypeError(
            "to_pyopencl: the array is in CUDA's memory, which OpenCL cannot share; move it with to_device()"
        )
    queue = _queue_of(array.device)
    _keep_while_used(array.device, queue.context)
    if not array.size:
        return Array(queue, array.shape, array.dtype)
    address, first_bytes = array._memory
    link = array._link
    if link is None:
        buffer: Any = cl.Buffer.from_int_ptr(address)
        link = _Link(Array(queue, (buffer.size,), np.uint8, data=buffer), array.device)
        link = _core.lend_memory(array, link)
        link.after_use()
    shared, strides = link.array, array._description[2]
    return Array(
        shared.queue or queue,
        array.shape,
        array.dtype,
        allocator=shared.allocator,
        data=shared.base_data,
        offset=first_bytes - link.origin_bytes,
        strides=strides,
        events=shared.events,
    )
