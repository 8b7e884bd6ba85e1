"""Loads the shim (see shim.h) into a process that has not used OpenCL yet."""

import ctypes
import sys

import clgemm

CPU, GPU = 2, 4
CUDA_STAND_IN, CUDA_MISSING, CUDA_TOO_OLD = 1, 2, 3
POSES = {
    "cpu": {"device_type": CPU},
    "one_core": {"device_type": CPU, "compute_units": 1},
    "small_buffers": {"device_type": CPU, "max_buffer_bytes": 128 << 10},
    "wide_cpu": {"device_type": CPU, "floats_per_vector": 16},
    "gpu": {"device_type": GPU},
    # Small work-groups lead to the kernels that a CPU runtime builds fastest.
    "small_gpu": {"device_type": GPU, "max_group_size": 16},
    "one_unit_gpu": {"device_type": GPU, "max_group_size": 16, "compute_units": 1},
    "rdna2": {"device_type": GPU, "device_name": b"gfx1030"},
    "few_registers": {"device_type": GPU, "kernel_group_size": 16},
    "h100": {"device_type": GPU, "poses_as_h100": True},
    "cuda": {"device_type": GPU, "max_group_size": 16, "cuda": CUDA_STAND_IN, "cuda_memory_bytes": 1 << 32},
}


class State(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in [
                "calls",
                "first_failure",
                "end_failure",
                "error_code",
                "device_type",
                "max_buffer_bytes",
                "max_group_size",
                "floats_per_vector",
                "compute_units",
                "kernel_group_size",
                "poses_as_h100",
                "builds_one_program",
                "cuda",
                "cuda_memory_bytes",
                "cuda_loads",
                "live_objects",
                "live_buffer_bytes",
                "live_blocks",
                "is_using_host_memory",
                "launches",
                "waits",
            ]
        ),
        ("failed_call", ctypes.c_char_p),
        ("misused_call", ctypes.c_char_p),
        ("device_name", ctypes.c_char_p),
        ("cuda_name", ctypes.c_char_p),
    )


def can_wrap_a_device():
    """The shim sees only the system's loader, whose devices are listed first."""
    try:
        loader = ctypes.CDLL("libOpenCL.so.1")
    except OSError:
        return False
    platforms = ctypes.c_uint()
    return loader.clGetPlatformIDs(0, None, ctypes.byref(platforms)) == 0 and platforms.value > 0


def attach(path, pose):
    """Wrap the devices of the system's loader, which then describe themselves as `pose` says."""
    library = ctypes.PyDLL(str(path))
    library.shim_attach_to_clgemm(clgemm._core.__file__.encode())
    numpy_core = (
        sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
    )
    library.shim_attach_to_numpy(numpy_core.__file__.encode())
    state = State.in_dll(library, "shim")
    for name, value in POSES[pose].items():
        setattr(state, name, value)
    state.library = library
    state.attach_to_python = library.shim_attach_to_python
    return state
