"""Quantized layers, beside the float product that they replace."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import peers
import resident
from comparison import Contenders, SpeedUp, compare
from method import Contender, compares_with_torch, fastest_first, on_gpu
from operands import Array, Shape, operands, random

import clgemm
from clgemm import quant
from clgemm.quant._checkpoints._gguf_layouts import LAYOUTS

BLOCKS = (32, 128)
ON_GPU = [
    *(Shape(m, 14336, 4096) for m in (1, 16, 64, 128, 512, 2048)),
    *(Shape(m, 8192, 8192) for m in (1, 16, 64, 512)),
    Shape(1, 28672, 8192),
    Shape(1, 11008, 4096),
    Shape(1, 256, 16384),
]
ON_CPU = [Shape(1, 11008, 4096), *(Shape(m, 4096, 4096) for m in (1, 16, 512))]


def _layer(x: Array, w: resident.Weights, quantize_x: str | None, place: Any) -> Contender:
    if quantize_x:
        return resident.quantizing_layer(x, w, quantize_x, place)
    return resident.weight_only(x, w, place)


def _ours(shape: Shape, w: resident.Weights, quantize_x: str | None = None) -> Contender:
    dtype, place = ("float16", clgemm.to_device) if on_gpu() else ("float32", np.copy)
    return _layer(random((shape.m, shape.k), dtype), w, quantize_x, place)


def _peer_name() -> str:
    return "cuBLAS float16" if compares_with_torch() else "clgemm float16" if on_gpu() else "NumPy float32"


def _peer(shape: Shape) -> Contender:
    if not on_gpu():
        return peers.numpy(*operands(shape, "float32"))
    if not compares_with_torch():
        return resident.floats(*operands(shape, "float16"))
    import gpu_peers

    return fastest_first(filter(None, gpu_peers.floats(*operands(shape, "float16")).values()))[0]


def weight_only() -> None:
    blocks = {f"blocks of {block}": block for block in BLOCKS}
    # Neighbouring shapes differ only in their rows.
    weights = functools.lru_cache(len(blocks))(resident.weights)

    def contenders(shape: Shape) -> Contenders:
        layers = {
            name: weights(shape.n, shape.k, bits=4, axis=0, block=size) for name, size in blocks.items()
        }
        return {name: _ours(shape, w) for name, w in layers.items()} | {_peer_name(): _peer(shape)}

    speed_ups = [SpeedUp(name, [_peer_name()]) for name in blocks]
    compare("4-bit weights", ON_GPU if on_gpu() else ON_CPU, contenders, speed_ups)


def job(
    n: int, k: int, rows: Sequence[int], dtype: str, quantize_x: str | None = None, **scheme: Any
) -> dict[int, Callable[[], Contender]]:
    """clgemm's layer, as a job for workers.py. `scheme` is a format, or quantize()'s options for integers."""
    w = resident.weights(n, k, **scheme)

    def compiled(m: int) -> Callable[[], Contender]:
        x = random((m, k), dtype)
        # All copies of the weights share the activations, as the peers' do.
        shared = clgemm.to_device(x)
        contender = _layer(x, w, quantize_x, lambda x: shared)
        contender.sample(len(w.copies))
        return lambda: contender

    return {m: compiled(m) for m in rows}


def schemes() -> None:
    n, k = 14336 if on_gpu() else 4096, 4096
    four_bits = resident.weights(n, k, bits=4, axis=0, block=128)
    layers = {
        "4-bit weights": (four_bits, None),
        "nf4": (resident.weights(n, k, format="nf4"), None),
        "mxfp4": (resident.weights(n, k, format="mxfp4"), None),
        "W4A8": (four_bits, "int8"),
        "W8A8": (resident.weights(n, k, symmetric=True, axis=1), "int8"),
        "FP8": (resident.weights(n, k, format="fp8_e4m3"), "fp8_e4m3"),
    }

    def contenders(shape: Shape) -> Contenders:
        return {name: _ours(shape, *layer) for name, layer in layers.items()} | {_peer_name(): _peer(shape)}

    shapes = [Shape(m, n, k) for m in ((1, 4, 16, 32, 64, 128, 256, 512, 2048) if on_gpu() else (1, 16, 512))]
    speed_ups = [SpeedUp(name, [_peer_name()]) for name in layers]
    compare("Schemes", shapes, contenders, speed_ups, rounds=lambda shape: 5, means=False)


def block_dots() -> None:
    """For CPUs."""
    weights = functools.lru_cache(1)(functools.partial(resident.weights, format="q4_0"))

    def contenders(shape: Shape) -> Contenders:
        w = weights(shape.n, shape.k)
        x = random((shape.m, shape.k), "float32")
        peer = peers.matmul_nbits(x, w.copies[0]) | peers.llama_cpp(x, w.copies[0])
        return {"clgemm": _ours(shape, w, "int8"), **peer, _peer_name(): _peer(shape)}

    shapes = [*(Shape(m, 8192, 4096) for m in (1, 4, 16, 128, 512)), *(Shape(m, 1536, 576) for m in (1, 50))]
    speed_ups = [SpeedUp("clgemm", ["MatMulNBits", "llama.cpp"]), SpeedUp("clgemm", [_peer_name()])]
    compare("q4_0 weights, with activations quantized to int8", shapes, contenders, speed_ups)


def small_layers() -> None:
    """For CPUs: one row of the layers of models from 135M to 1B."""

    def contenders(shape: Shape) -> Contenders:
        w, x = resident.weights(shape.n, shape.k, format="q4_0"), random((1, shape.k), "float32")
        return {"clgemm": _ours(shape, w, "int8"), **peers.matmul_nbits(x, w.copies[0])}

    shapes = [Shape(1, n, k) for k, n in [(576, 192), (576, 1536), (1536, 576), (960, 2560), (2048, 2048)]]
    compare("One row of small q4_0 layers", shapes, contenders, [SpeedUp("clgemm", ["MatMulNBits"])])


def gguf_types() -> None:
    """For CPUs."""
    weights = functools.lru_cache(1)(functools.partial(resident.weights, 4096, 2048))

    def contenders(case: tuple[str, int]) -> Contenders:
        name, m = case
        w = weights(format=name)
        peer = peers.llama_cpp(random((m, 2048), "float32"), w.copies[0])
        return {"clgemm": _ours(Shape(m, 4096, 2048), w, "int8"), **peer}

    names = [name.lower() for name in LAYOUTS]
    cases = [(name, m) for name in names for m in (1, 7, 512)]
    title = "GGUF types and rows, with activations quantized to int8, N = 4096 and K = 2048"
    compare(title, cases, contenders, [SpeedUp("clgemm", ["llama.cpp"])], rounds=lambda case: 3)


def beside_q4_0() -> None:
    """For CPUs: how many times as long as q4_0 each format takes, with int8 rows."""
    names = ["q4_0", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs", "mxfp4", "nf4"]
    layers = {name: resident.weights(4096, 2048, format=name) for name in names}

    def contenders(m: int) -> Contenders:
        return {name: _ours(Shape(m, 4096, 2048), w, "int8") for name, w in layers.items()}

    title = "Rows, with activations quantized to int8, N = 4096 and K = 2048"
    speed_ups = [SpeedUp("q4_0", [name]) for name in names[1:]]
    compare(title, (1, 8, 512), contenders, speed_ups, rounds=lambda m: 5, means=False)


def formats() -> None:
    n, k = 14336 if on_gpu() else 4096, 4096
    shapes = {f"M = {m}": Shape(m, n, k) for m in ((1, 16) if on_gpu() else (1, 8))}
    float_layers = {f"{_peer_name()}, {rows}": _peer(shape) for rows, shape in shapes.items()}

    def contenders(name: str) -> Contenders:
        w = resident.weights(n, k, format=name)
        return {rows: _ours(shape, w) for rows, shape in shapes.items()} | float_layers

    speed_ups = [SpeedUp(rows, [peer]) for rows, peer in zip(shapes, float_layers, strict=True)]
    title = f"Formats of weights, with N = {n} and K = {k}"
    compare(title, quant.formats(), contenders, speed_ups, rounds=lambda name: 5 if on_gpu() else 3)
