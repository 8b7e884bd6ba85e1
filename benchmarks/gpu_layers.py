"""Quantized layers on an NVIDIA GPU, beside the fastest dedicated kernels and beside the unquantized layer.

A new scheme, peer, format, model or number of rows is one more entry in a table below.
"""

import functools
import importlib.util
import math
from collections.abc import Callable, Mapping
from statistics import geometric_mean
from typing import Any

import layer_peers as peers
import torch
import weight_only
import workers
from comparison import Contenders, SpeedUp, Timings, compare
from operands import Shape
from report import print_header, print_row

Results = dict[Shape, Timings]

UNQUANTIZED = "cuBLAS"
ROW_RANGES = {"Up to 16 rows": (1, 16), "17 to 128": (17, 128), "More": (129, math.inf)}


def _ours(dtype: str = "float16", **scheme: Any) -> workers.Job:
    return functools.partial(weight_only.job, dtype=dtype, **scheme)


def _peer(peer: Callable[..., peers.Layer], **options: Any) -> workers.Job:
    return functools.partial(peers.job, peer, **options)


def _humming(dtype: str, activations: str | None = None, **weights: Any) -> workers.Job:
    return _peer(peers.humming, weights={"dtype": dtype, **weights}, activations=activations)


GROUPS = {"symmetric": True, "axis": 0, "block": peers.GROUP, "scale_dtype": "float16"}
SCHEMES = {
    "W4A16": {
        "clgemm": _ours(bits=4, **GROUPS),
        "Humming": _humming("uint4", group_size=peers.GROUP),
        "Marlin": _peer(peers.marlin),
        "Machete": _peer(peers.machete),
        "tinygemm": _peer(peers.tinygemm),
    },
    "W3A16": {"clgemm": _ours(bits=3, **GROUPS), "Humming": _humming("uint3", group_size=peers.GROUP)},
    "mxfp4": {
        "clgemm": _ours(format="mxfp4"),
        "Humming": _humming("float4e2m1", group_size=32, scale_dtype="float8e8m0"),
        "Marlin": _peer(peers.marlin_fp4, group=32),
    },
    "nvfp4": {
        "clgemm": _ours(format="nvfp4"),
        "Humming": _humming("float4e2m1", group_size=16, scale_dtype="float8e4m3", scale_2_type="tensor"),
        "Marlin": _peer(peers.marlin_fp4, group=16),
    },
    "W8A8": {
        "clgemm": _ours(symmetric=True, axis=1, quantize_x="int8"),
        "Humming": _humming("int8", "int8"),
        "CUTLASS": _peer(peers.cutlass, dtype=torch.int8),
        "GemLite": _peer(peers.gemlite),
    },
    "FP8": {
        "clgemm": _ours(format="fp8_e4m3", quantize_x="fp8_e4m3"),
        "Humming": _humming("float8e4m3", "float8e4m3"),
        "CUTLASS": _peer(peers.cutlass, dtype=peers.FP8),
    },
    # All but the second scale the activations for each row alone.
    "W4A8": {
        "clgemm": _ours(format="qoq", quantize_x="int8"),
        "clgemm by groups": _ours(bits=4, **GROUPS, quantize_x="int8"),
        "Humming": _humming("uint4", "int8", group_size=peers.GROUP, group_size_n=1),
        "Humming with FP8": _humming("uint4", "float8e4m3", group_size=peers.GROUP),
        "Marlin": _peer(peers.marlin, int8=True),
        "CUTLASS with FP8": _peer(peers.cutlass_w4a8),
    },
}
PACKAGES = {
    "Humming": "humming",
    "GemLite": "gemlite",
    "Marlin": "vllm",
    "Machete": "vllm",
    "CUTLASS": "vllm",
}
"""What a peer needs, by the first word of its name."""
LAYERS = [(14336, 4096), (4096, 4096), (4096, 14336)]
"""N and K of Llama 3 8B's wide layers."""
ROWS = (1, 16, 64, 128, 512, 2048)

FORMATS = ("q4_0", "q4_k", "q6_k", "iq4_xs", "nf4", "q8_0")
MODELS = {
    "Llama 3.2 1B": (2048, 512, 8192),
    "Gemma 2 2B": (2304, 1024, 9216),
    "Llama 3.2 3B": (3072, 1024, 8192),
    "Qwen2.5 7B": (3584, 512, 18944),
    "Qwen2.5 14B": (5120, 1024, 13824),
}
"""The hidden size, the width of the keys and of the values, and the MLP's. No rule was fitted to Gemma's."""
MODEL_ROWS = (1, 5, 16, 40, 128, 300, 777, 2048)


def print_summary(title: str, lines: Mapping[str, tuple[SpeedUp, Results]]) -> None:
    print_header(f"{title}: the geometric mean, and the worst", ["", *ROW_RANGES, "The worst is at"])
    for label, (speed_up, results) in lines.items():
        ratios = {shape: ratio for shape, timings in results.items() if (ratio := speed_up.of(timings))}
        groups = [[ratios[s] for s in ratios if low <= s.m <= high] for low, high in ROW_RANGES.values()]
        cells = [f"{geometric_mean(group):.2f} ({min(group):.2f})" if group else "" for group in groups]
        print_row([label, *cells, min(ratios, key=ratios.__getitem__, default="")])


def _is_installed(name: str) -> bool:
    return bool(importlib.util.find_spec(PACKAGES.get(name.split()[0], "torch")))


def dedicated() -> dict[str, Results]:
    """On float16 activations, or on bfloat16 for a peer that takes no other."""
    if absent := [name for name in PACKAGES if not _is_installed(name)]:
        print(f"\nNot installed, so left out (see layer_peers.py): {', '.join(absent)}")
    names = {scheme: list(filter(_is_installed, entrants)) for scheme, entrants in SCHEMES.items()}
    jobs = {f"{name}, {scheme}": SCHEMES[scheme][name] for scheme in names for name in names[scheme]}
    jobs[UNQUANTIZED] = _peer(peers.cublas, dtype="float16")
    shapes = [Shape(m, n, k) for n, k in LAYERS for m in ROWS]
    over_peers = {
        scheme: SpeedUp("clgemm", [name for name in names[scheme] if not name.startswith("clgemm")])
        for scheme in names
    }
    over_cublas, results = SpeedUp("clgemm", [UNQUANTIZED]), {}
    with workers.compiled(jobs, LAYERS, ROWS) as contender:

        def contenders(scheme: str, shape: Shape) -> Contenders:
            quantized = {name: contender(f"{name}, {scheme}", shape) for name in names[scheme]}
            return quantized | {UNQUANTIZED: contender(UNQUANTIZED, shape)}

        for scheme, speed_up in over_peers.items():
            race = functools.partial(contenders, scheme)
            results[scheme] = compare(scheme, shapes, race, [speed_up, over_cublas], rounds=lambda shape: 3)
    print_summary("Over the fastest dedicated kernel", {s: (over_peers[s], results[s]) for s in results})
    print_summary("Over cuBLAS float16", {s: (over_cublas, results[s]) for s in results})
    return results


def model_layers() -> Results:
    """A block's four shapes of layer, on bfloat16 activations."""
    layers = dict.fromkeys(
        layer
        for hidden, keys, mlp in MODELS.values()
        for layer in ((hidden, hidden), (keys, hidden), (mlp, hidden), (hidden, mlp))
    )
    jobs = {name: _ours("bfloat16", format=name) for name in FORMATS}
    jobs[UNQUANTIZED] = _peer(peers.cublas, dtype="bfloat16")
    speed_ups = [SpeedUp(name, [UNQUANTIZED]) for name in FORMATS]
    with workers.compiled(jobs, layers, MODEL_ROWS) as contender:
        results = compare(
            f"The layers of {', '.join(MODELS)}",
            [Shape(m, n, k) for n, k in layers for m in MODEL_ROWS],
            lambda shape: {name: contender(name, shape) for name in jobs},
            speed_ups,
            rounds=lambda shape: 3,
        )
    print_summary("Over cuBLAS bfloat16", {speed_up.ours: (speed_up, results) for speed_up in speed_ups})
    return results
