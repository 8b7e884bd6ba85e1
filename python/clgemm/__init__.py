"""Float and quantized products, convolutions, top-k and search on any OpenCL device."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING

from clgemm import _runtime, quant
from clgemm._activation import Activation
from clgemm._convolution import PackedFilters, conv2d
from clgemm._core import (
    Device,
    DeviceArray,
    DeviceError,
    NoDeviceError,
    TopKResult,
    default_device,
    devices,
    empty,
    gemm,
    gemmlowp,
    matmul,
    quantize_multiplier,
    release_memory,
    requantize,
    set_default_device,
    synchronize,
    to_device,
    topk,
)
from clgemm._index import Index
from clgemm._kernels import Kernel, LhsInfo, RhsInfo, kernels
from clgemm._operators import Gemm, GemmLowp, Status, TopK
from clgemm._packed import Packed, prepare, reshape_lhs, reshape_rhs
from clgemm._pyopencl import from_pyopencl
from clgemm._stages import Dequantize, FixedPoint, IntegerScale, Requantize
from clgemm._tensor_info import TensorInfo
from clgemm._tuner import TuningResult, tune

__version__ = "0.2.0"

__all__ = [
    "Activation",
    "Dequantize",
    "Device",
    "DeviceArray",
    "DeviceError",
    "FixedPoint",
    "Gemm",
    "GemmLowp",
    "Index",
    "IntegerScale",
    "Kernel",
    "LhsInfo",
    "NoDeviceError",
    "Packed",
    "PackedFilters",
    "Requantize",
    "RhsInfo",
    "Status",
    "TensorInfo",
    "TopK",
    "TopKResult",
    "TuningResult",
    "conv2d",
    "default_device",
    "devices",
    "empty",
    "from_pyopencl",
    "gemm",
    "gemmlowp",
    "kernels",
    "matmul",
    "prepare",
    "quant",
    "quantize_multiplier",
    "release_memory",
    "requantize",
    "reshape_lhs",
    "reshape_rhs",
    "set_default_device",
    "synchronize",
    "to_device",
    "topk",
    "tune",
]

if _TYPE_CHECKING:
    from clgemm import onnx as onnx
    from clgemm import torch as torch
else:

    def __getattr__(name: str) -> object:
        """clgemm.onnx and clgemm.torch are imported on first use, since each needs an extra."""
        if name in ("onnx", "torch"):
            return _importlib.import_module(f"clgemm.{name}")
        raise AttributeError(f"module 'clgemm' has no attribute {name!r}")


_runtime.register()
