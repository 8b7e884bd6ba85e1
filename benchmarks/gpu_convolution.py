"""Convolutions of 64 resident NHWC images on an NVIDIA GPU, beside cuDNN's float16 in a CUDA graph."""

import functools

import numpy as np
import torch
from comparison import Contenders, SpeedUp, compare
from convolution import Layer
from cuda_graph import Graph, tensors
from method import Contender, copies
from operands import TOLERANCES, Array, random, require_within

import clgemm
from clgemm import quant

IMAGES = 64
THREE_BY_THREE = [Layer(64 << i, 56 >> i, 64 << i, 3) for i in range(4)]
OTHERS = [Layer(128, 28, 256, 3, 2), Layer(96, 35, 160, 3), Layer(320, 17, 192, 5), Layer(256, 14, 1024, 1)]
FIVE_BY_FIVE = [Layer(64, 56, 64, 5), Layer(96, 27, 256, 5), Layer(160, 14, 320, 5), Layer(512, 7, 512, 5)]


def _operands(layer: Layer, x_dtype: str, w_dtype: str) -> tuple[Array, Array]:
    x = random((IMAGES, layer.side, layer.side, layer.channels), x_dtype)
    return x, random((layer.filters, layer.size, layer.size, layer.channels), w_dtype, seed=1)


def _convolve(layer: Layer, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    as_nchw = (each.permute(0, 3, 1, 2) for each in (x, w))
    return torch.nn.functional.conv2d(*as_nchw, **layer.options).permute(0, 2, 3, 1)


def _last_image(layer: Layer, x: Array, w: Array) -> Array:
    return _convolve(layer, *(torch.from_numpy(each.astype(float)) for each in (x[-1:], w))).numpy()


def cudnn(layer: Layer) -> Contender:
    torch.backends.cudnn.benchmark = True
    x, w = _operands(layer, "float16", "float16")
    count = len(copies(x.nbytes + w.nbytes))
    return Graph(
        functools.partial(_convolve, layer), list(zip(tensors(x, count), tensors(w, count), strict=True))
    )


def floats(layer: Layer, packs: bool, kernel: str | None = None) -> Contender:
    x, w = _operands(layer, "float16", "float16")
    place = functools.partial(clgemm.PackedFilters, layout="NHWC") if packs else clgemm.to_device
    convolve = functools.partial(clgemm.conv2d, layout="NHWC", kernel=kernel, **layer.options)
    contender = Contender(convolve, [(clgemm.to_device(x), place(w)) for _ in copies(x.nbytes + w.nbytes)])
    found, expected = contender.result()[-1:].numpy(), _last_image(layer, x, w)
    require_within(float(np.linalg.norm(found - expected) / np.linalg.norm(expected)), TOLERANCES["float16"])
    return contender


def integer_only(layer: Layer, kernel: str | None = None) -> Contender:
    """With zero points for x and the result, a bias, and a scale for each filter."""
    x, w = _operands(layer, "int8", "int8")
    scales, bias = 2.0 ** -(np.arange(layer.filters) % 2), np.arange(layer.filters, dtype=np.int32)
    options = {"layout": "NHWC", "output": quant.QParams(8192.0, 5), "kernel": kernel, **layer.options}
    sets = [
        (
            quant.QuantizedArray(clgemm.to_device(x), quant.QParams(1.0, -7)),
            quant.QuantizedArray(w, quant.QParams(scales, axis=0)),
            bias,
        )
        for _ in copies(x.nbytes + w.nbytes)
    ]
    contender = Contender(functools.partial(quant.conv2d, **options), sets)
    sums = _last_image(layer, x[-1:].astype(int) + 7, w) + bias
    expected = np.clip(np.rint(sums * scales / 8192) + 5, -128, 127)
    require_within(float(np.abs(contender.result().values[-1:].numpy() - expected).max()), 0)
    return contender


def convolution() -> None:
    def contenders(layer: Layer) -> Contenders:
        ours = {"float16": floats(layer, False), "packed": floats(layer, True), "int8": integer_only(layer)}
        return ours | {"cuDNN": cudnn(layer)}

    speed_ups = [SpeedUp(name, ["cuDNN"]) for name in ("float16", "packed", "int8")]
    compare(f"Convolutions of {IMAGES} images", THREE_BY_THREE + OTHERS, contenders, speed_ups)
    compare("More filters of 5 x 5", FIVE_BY_FIVE, contenders, speed_ups)
