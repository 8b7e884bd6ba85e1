"""Nothing leaks, whether a call succeeds or is refused, and every cache and pool is bounded."""

import contextlib
import gc
import itertools
import json
import os
import sys

import numpy as np
import pytest
from reference import ON_GPU
from scenarios import count_arrays

import clgemm


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("kind", "pose"),
    [("small_calls", "cpu"), ("small_calls", "small_gpu"), ("programs", "cpu"), ("results", "cpu")],
)
def test_memory_stays_flat(run_with_shim, kind, pose):
    # AddressSanitizer would hold on to freed memory, and so would glibc once it raises its threshold.
    options = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"
    variables = {"ASAN_OPTIONS": options, "MALLOC_MMAP_THRESHOLD_": str(1 << 20)}
    added = json.loads("".join(run_with_shim("long_run.py", pose, kind, **variables)))
    assert added.pop("python_blocks") < 1000 and added.pop("resident_bytes") < 16 << 20
    assert max(added.values()) <= 0, added


def test_the_pool_is_bounded_and_can_be_released():
    device = clgemm.default_device()
    size = (200 if ON_GPU else 60) << 20
    for step in range(30):
        clgemm.empty(size + step * size // 8, "uint8")
    assert 0 < device._details["pooled_bytes"] <= device._details["memory_bytes"] / 16
    clgemm.release_memory()
    assert device._details["pooled_bytes"] == 0
    assert clgemm.gemm(np.float32([2]), np.float32([3])) == 6


class Unconvertible:
    def __array__(self, dtype=None, copy=None):
        raise ValueError("no array")

    def __index__(self):
        raise ValueError("no integer")

    def __bool__(self):
        raise ValueError("no truth")


def wrong_values():
    """Each is a new object, so that nothing else changes its count of references."""
    return [
        object(),
        Unconvertible(),
        "".join(["non", "sense"]),
        "".join(["nul\0", "\udc80"]),
        int("1" * 30),
        int("-1000"),
        float("nan"),
        [[1], [2, 3]],
        (np.ones(3), object()),
        np.ones((3, 7, 5), np.complex64),
        np.ones((3, 7, 5), np.int8),
        np.ones((3, 7, 5), np.float32),
        np.ma.ones((4, 4), np.float32),
        clgemm.empty((3, 7), "uint8"),
        clgemm.TensorInfo((3, 7), "float32"),
        clgemm.Activation("tanh"),
    ]


def valid_calls():
    """Each entry point of the extension, with every argument that it takes."""
    x, q, acc = (np.ones((4, 4), dtype) for dtype in ("float32", "int8", "int32"))
    stage, row, device = clgemm.Requantize(np.ones(4)), np.arange(4), {"device": clgemm.default_device()}
    choices = {"kernel": None, **device}
    gemm = {
        "a": x,
        "b": clgemm.to_device(x),
        "c": x,
        "alpha": 2.5,
        "beta": 0.5,
        "activation": None,
        **choices,
    }
    gemm |= {"precision": "high", "out_dtype": "float32"}
    lowp = {"a": q, "b": clgemm.prepare(q), "bias": row, "a_zero_point": row, "b_zero_point": row, **choices}
    lowp |= {"output": stage, "overflow": "wrap"}
    topk = {"x": x, "k": 2, "axis": 0, "largest": True, "sorted": True, **choices}
    layer = {"x": x, "w": clgemm.quant.quantize(x), "bias": x[0], "quantize_x": "int8", **choices}
    statistics = clgemm.quant.Statistics(4)
    statistics.add(x, x)
    image, per_row = x.reshape(2, 2, 2, 2), clgemm.quant.calibrate(x, axis=0)
    conv = {
        "x": image,
        "bias": x[0, :2],
        "layout": "NHWC",
        "out": np.empty((2, 1, 1, 2), np.float32),
        **choices,
    }
    bounds = {"dtype": "int8", "min": -9, "max": 9}
    pair = np.empty((4, 2), np.float32), np.empty((4, 2), np.int64)
    return {
        "gemm": (clgemm.gemm, {**gemm, "out": x.copy()}),
        "gemmlowp": (clgemm.gemmlowp, {**lowp, "out": q.copy()}),
        "matmul": (clgemm.matmul, {"a": x, "b": gemm["b"], "out": x.copy(), "dtype": x.dtype, **device}),
        "topk": (clgemm.topk, topk),
        "requantize": (
            clgemm.requantize,
            {"acc": acc, "output": stage, "bias": row, "out": q.copy(), **device},
        ),
        "linear": (clgemm.quant.linear, {**layer, "activation": "relu", "out": x.copy()}),
        "experts": (
            clgemm.quant.linear,
            {**layer, "w": clgemm.quant.quantize(x[None]), "bias": x[:1], "experts": np.zeros((4, 2), int)},
        ),
        "quantize": (
            clgemm.quant.quantize,
            {"x": x, "axis": 0, "block": 2, "rotate": 2, "scale_dtype": "float16"},
        ),
        "quantize with params": (clgemm.quant.quantize, {"x": x, "params": per_row}),
        "quantize by a method": (
            clgemm.quant.quantize,
            {"x": x, "method": "smoothquant", "inputs": x, "alpha": 0.5},
        ),
        "Statistics": (clgemm.quant.Statistics, {"k": 4, **device}),
        "Statistics.add": (statistics.add, {"x": x, "output_gradients": x}),
        "Statistics.loss": (statistics.loss, {"w": x, "quantized": layer["w"]}),
        "calibrate": (clgemm.quant.calibrate, {"x": x, "format": "iq4_nl", "axis": 0}),
        "QuantizedArray": (
            clgemm.quant.QuantizedArray,
            {"values": q, "params": per_row, "input_scale": x[0]},
        ),
        "conv2d": (clgemm.conv2d, {**conv, "w": image, "precision": "high"}),
        "quant.conv2d": (
            clgemm.quant.conv2d,
            {**conv, "w": clgemm.quant.quantize(image), "rounding": "even"},
        ),
        "Index": (clgemm.Index, {"vectors": x, "metric": "l2", **device}),
        "Index.add": (lambda vectors: clgemm.Index(x).add(vectors), {"vectors": x}),
        "Index.search": (clgemm.Index(x).search, {"queries": x, "k": 2}),
        "Gemm": (clgemm.Gemm, gemm),
        "GemmLowp.validate": (clgemm.GemmLowp.validate, lowp),
        "TopK()": (clgemm.TopK(x, 2), {"x": x, "out": pair, "workspace": clgemm.empty(1 << 16, "uint8")}),
        "to_device": (clgemm.to_device, {"x": x, **device}),
        "empty": (clgemm.empty, {"shape": [2, 3], "dtype": "int8", **device}),
        "reshape": (lambda shape: gemm["b"].reshape(shape), {"shape": [2, 8]}),
        "astype": (gemm["b"][::-1].astype, {"dtype": "int8", "copy": True}),
        "@": (lambda b: gemm["b"][::-1] @ b, {"b": x}),
        "prepare": (clgemm.prepare, {"b": q, "precision": "high", **device}),
        "Packed": (clgemm.Packed, {"data": x.reshape(1, 16), "shape": [4, 4], "info": clgemm.RhsInfo(4, 4)}),
        "TensorInfo": (clgemm.TensorInfo, {"shape": [2, 3], "dtype": "int8"}),
        "kernels": (clgemm.kernels, {"operation": "gemm", "dtype": "float32", **device}),
        "quantize_multiplier": (clgemm.quantize_multiplier, {"scale": np.ones(3)}),
        "Requantize": (clgemm.Requantize, {"scale": row, "zero_point": 1, "rounding": "away", **bounds}),
        "FixedPoint": (clgemm.FixedPoint, {"multiplier": row, "shift": row, **bounds}),
        "IntegerScale": (clgemm.IntegerScale, {"offset": row, "multiplier": row, "shift": row, **bounds}),
        "Dequantize": (
            clgemm.Dequantize,
            {"scale": row, "row_scale": row, "bias": row, "activation": "relu"},
        ),
    }


def test_any_argument_may_be_wrong_and_no_reference_is_kept_or_lost():
    for name, (function, arguments) in valid_calls().items():
        wrong = wrong_values()
        watched = [x for x in (*wrong, *arguments.values()) if type(x) not in (bool, int, str, type(None))]
        watched += wrong

        def call_in_every_way(function=function, arguments=arguments, wrong=wrong, watched=watched):
            function(**arguments)
            for keyword, value in itertools.product(arguments, wrong):
                with contextlib.suppress(TypeError, ValueError, MemoryError):
                    function(**{**arguments, keyword: value})
            clgemm._core.set_tuning(None, [])  # drops the cached operators, and the options that they hold
            gc.collect(0)
            return [count_arrays(), *map(sys.getrefcount, watched)]

        assert call_in_every_way() == call_in_every_way(), name
