"""The kernels of GPUs with no tensor cores, or Turing's. They are forced, so any GPU can time them."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import resident
from comparison import Contenders, SpeedUp, compare
from method import Contender, copies, fastest_first
from operands import TOLERANCES, Shape, cube, operands, random, require_within, sampled_error

import clgemm
from clgemm import quant

PRODUCTS = [
    cube(4096),
    cube(1024),
    Shape(2048, 14336, 4096),
    Shape(3000, 1000, 2500),
    Shape(4097, 4095, 4099),
]
LAYERS = [Shape(m, 14336, 4096) for m in (1, 16, 128, 2048)]
TILES = ["tiled_256x128x8", "tiled_128x128x8", "tiled_128x64x16", "tiled_64x64x16"]
TURING = ["turing_128x128", "turing_64x64", "turing_32x64"]


def _fastest(
    function: Callable[..., Any], arguments: list[tuple[Any, ...]], kernels: Iterable[str]
) -> Contender:
    contenders = [Contender(functools.partial(function, kernel=kernel), arguments) for kernel in kernels]
    # A first call builds its kernel, and packs its copy of the weights.
    for contender in contenders:
        contender.sample(len(arguments))
    return fastest_first(contenders)[0]


def _product(shape: Shape, dtype: str, kernels: list[str]) -> Contender:
    """A prepared b suits the device's own choice, so only tensor cores get one."""
    a, b = operands(shape, dtype)
    place = clgemm.prepare if kernels is TURING else clgemm.to_device
    arguments = [(clgemm.to_device(a), place(b)) for _ in copies(a.nbytes + b.nbytes)]
    if dtype != "int8":
        contender = _fastest(clgemm.gemm, arguments, kernels)
        require_within(sampled_error(contender.result(), a, b), TOLERANCES[dtype])
        return contender
    multiply = functools.partial(clgemm.gemmlowp, output=clgemm.Requantize(resident.SCALE))
    contender = _fastest(multiply, arguments, kernels)
    require_within(sampled_error(contender.result(), a, b, resident.requantized), 0)
    return contender


def _layer(shape: Shape, w: resident.Weights, kernels: list[str], quantize_x: str | None = None) -> Contender:
    x = random((shape.m, shape.k), "float32")
    layer = functools.partial(quant.linear, quantize_x=quantize_x)
    contender = _fastest(layer, [(clgemm.to_device(x), copy) for copy in w.copies], kernels)
    require_within(
        sampled_error(contender.result(), x, w.columns), 0.02 if quantize_x else TOLERANCES["float32"]
    )
    return contender


def ordinary_gpus() -> None:
    has_turing = any(kernel.name in TURING for kernel in clgemm.kernels("gemmlowp", "int8"))

    def products(shape: Shape) -> Contenders:
        found = {dtype: _product(shape, dtype, TILES) for dtype in ("float32", "int8")}
        if has_turing:
            found |= {f"Turing {dtype}": _product(shape, dtype, TURING) for dtype in ("float16", "int8")}
        return found

    speed_ups = [SpeedUp("int8", ["float32"])]
    compare(
        "Without the newer tensor cores, each with its best tile", PRODUCTS, products, speed_ups, means=False
    )

    w = resident.weights(LAYERS[0].n, LAYERS[0].k, bits=4, axis=0, block=128)

    def layers(shape: Shape) -> Contenders:
        rows = min(shape.m, 8)
        few = shape.m <= 64
        decoding = [f"w4a16_gemv_{rows}x256", "tiled_16x128x16"] if few else TILES
        dots = [f"w4a8_gemv_{rows}x256" if few else "w4a8_tiled_128x64", "w4a8_tiled_64x64"]
        return {
            "float32": _product(shape, "float32", ["tiled_16x128x16"] if few else TILES),
            "4 bits": _layer(shape, w, decoding),
            "4 bits, int8 rows": _layer(shape, w, dots, "int8"),
        }

    speed_ups = [SpeedUp(name, ["float32"]) for name in ("4 bits", "4 bits, int8 rows")]
    compare("Layers without tensor cores, on float32 rows", LAYERS, layers, speed_ups, means=False)
