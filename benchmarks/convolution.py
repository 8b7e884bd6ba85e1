"""Convolutions of one image, with NumPy arrays in and out, beside ONNX Runtime."""

import functools
from typing import Any, NamedTuple

import numpy as np
import peers
from comparison import Contenders, SpeedUp, compare
from method import Contender, copies
from operands import Array, random, require_within

import clgemm
from clgemm import quant

LAYOUTS = ("NCHW", "NHWC")


class Layer(NamedTuple):
    channels: int
    side: int
    filters: int
    size: int
    stride: int = 1
    groups: int = 1

    def operands(self, x_dtype: str, w_dtype: str) -> tuple[Array, Array]:
        x = random((1, self.channels, self.side, self.side), x_dtype)
        return x, random((self.filters, self.channels // self.groups, self.size, self.size), w_dtype, seed=1)

    @property
    def options(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.size // 2, "groups": self.groups}

    @property
    def attributes(self) -> dict[str, Any]:
        return {"strides": [self.stride] * 2, "pads": [self.size // 2] * 4, "group": self.groups}

    def __str__(self) -> str:
        return f"{self.channels} to {self.filters} on {self.side}², {self.size}² by {self.stride}"


RESNET_18 = [
    Layer(3, 224, 64, 7, 2),
    Layer(64, 56, 64, 3),
    *(
        layer
        for channels, side in ((64, 56), (128, 28), (256, 14))
        for layer in (
            Layer(channels, side, 2 * channels, 3, 2),
            Layer(channels, side, 2 * channels, 1, 2),
            Layer(2 * channels, side // 2, 2 * channels, 3),
        )
    ),
]
# From MobileNetV2.
DEPTHWISE = [
    Layer(channels, side, channels, 3, stride, channels)
    for channels, side, stride in ((32, 112, 1), (144, 56, 2), (384, 14, 1), (960, 7, 1))
]
# No kernel was fitted to these.
OTHERS = [
    # ResNet-50
    Layer(128, 28, 512, 1),
    Layer(1024, 14, 256, 1),
    Layer(256, 28, 256, 3, 2),
    # MobileNetV3
    Layer(3, 224, 16, 3, 2),
    Layer(40, 28, 120, 1),
    Layer(480, 14, 112, 1),
    Layer(64, 112, 64, 3, 2, 64),
    Layer(960, 7, 960, 5, 1, 960),
    # EfficientNet-B0 and GoogLeNet
    Layer(240, 28, 240, 5, 1, 240),
    Layer(32, 28, 96, 5),
]


def _in_layout(array: Array, layout: str) -> Array:
    return np.array(array.transpose(0, 2, 3, 1) if layout == "NHWC" else array, order="C")


def _require_agreement(found: Array, peer: Contender | None, layout: str, tolerance: float) -> None:
    if peer:
        expected = _in_layout(peer.result(), layout).astype(np.float64)
        require_within(float(np.linalg.norm(found - expected) / np.linalg.norm(expected)), tolerance)


def float_contenders(layer: Layer) -> Contenders:
    x, w = layer.operands("float32", "float32")
    bias = random((layer.filters,), "float32", seed=2)
    peer = peers.onnx_node("Conv", x, {"w": w, "bias": bias}, "float32", **layer.attributes)
    contenders = {}
    for layout in LAYOUTS:
        sets = [
            (
                _in_layout(x, layout),
                clgemm.PackedFilters(_in_layout(w, layout), groups=layer.groups, layout=layout),
                bias,
            )
            for _ in copies(x.nbytes + w.nbytes)
        ]
        contenders[layout] = Contender(functools.partial(clgemm.conv2d, layout=layout, **layer.options), sets)
        _require_agreement(contenders[layout].result(), peer, layout, 1e-5)
    return {**contenders, "ONNX Runtime": peer}


def int8_contenders(layer: Layer) -> Contenders:
    """Integer-only. The weights have 7 bits, so that ONNX Runtime's sums do not saturate without VNNI."""
    x, w = layer.operands("uint8", "int8")
    w, bias = w >> 1, np.arange(layer.filters, dtype=np.int32)
    of_x = quant.QParams(0.02, 121, "uint8")
    of_w = quant.QParams(np.linspace(0.01, 0.02, layer.filters), axis=0)
    output = quant.QParams(0.03 * w[0].size ** 0.5, 128, "uint8")
    constants = {"x_scale": of_x.scale, "x_zero": of_x.zero_point, "w": w, "w_scale": of_w.scale}
    constants |= {
        "w_zero": of_w.zero_point,
        "y_scale": output.scale,
        "y_zero": output.zero_point,
        "bias": bias,
    }
    peer = functools.partial(
        peers.onnx_node, "QLinearConv", constants=constants, result_dtype="uint8", **layer.attributes
    )
    contenders = {
        "ONNX Runtime's NCHW": peer(x),
        "ONNX Runtime's NHWC": peer(_in_layout(x, "NHWC"), domain="com.microsoft", channels_last=1),
    }
    for layout in LAYOUTS:
        sets = [
            (
                quant.QuantizedArray(_in_layout(x, layout), of_x),
                quant.QuantizedArray(_in_layout(w, layout), of_w),
                bias,
            )
            for _ in copies(x.nbytes + w.nbytes)
        ]
        ours = Contender(functools.partial(quant.conv2d, layout=layout, output=output, **layer.options), sets)
        _require_agreement(ours.result().values, contenders["ONNX Runtime's NCHW"], layout, 0)
        contenders[layout] = ours
    return contenders


def convolution() -> None:
    tables = {"ResNet-18's layers": RESNET_18, "Depthwise layers": DEPTHWISE, "Other layers": OTHERS}
    for title, layers in tables.items():
        compare(
            f"{title}, float32",
            layers,
            float_contenders,
            [SpeedUp(each, ["ONNX Runtime"]) for each in LAYOUTS],
        )
        speed_ups = [SpeedUp(each, [f"ONNX Runtime's {each}"]) for each in LAYOUTS]
        compare(f"{title}, int8", layers, int8_contenders, speed_ups)
