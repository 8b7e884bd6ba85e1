"""The time to quantize a layer: rounding, GPTQ, AWQ and SmoothQuant, beside whichever peers are installed."""

import ctypes
import functools
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from method import Contender, compares_with_torch, on_gpu, race
from operands import Array, random, require_within
from report import print_table

import clgemm
from clgemm.quant import Statistics, quantize

INT4: dict[str, Any] = {"bits": 4, "symmetric": True, "axis": 0, "block": 128}
SCHEMES: dict[str, dict[str, Any]] = {
    "int4, groups of 128": INT4,
    "int8 per column": {"symmetric": True, "axis": 1},
    **{name: {"format": name, "axis": 0} for name in ("q4_0", "nvfp4", "q4_k")},
}
GGML_TYPES = {"q2_k": 10, "q3_k": 11, "q4_k": 12, "q5_k": 13, "q6_k": 14, "iq4_nl": 20, "iq4_xs": 23}


def _milliseconds(*calls: Callable[[], Any], wait: Callable[[], Any] = clgemm.synchronize) -> list[float]:
    timings = race({str(i): Contender(call, [()], wait) for i, call in enumerate(calls)}, rounds=3)
    return [timing.seconds * 1e3 for timing in timings.values()]


def _layer(k: int, n: int, samples: int) -> tuple[Array, Array, Array]:
    """Weights, samples and unseen inputs. As in a language model, they are correlated and differ in size."""
    rows = samples + 256
    x = clgemm.gemm(
        random((rows, 64), "float32", 1),
        random((64, k), "float32", 2),
        random((rows, k), "float32", 3),
        alpha=0.25,
    )
    x *= np.random.default_rng(0).lognormal(0, 0.7, k).astype(np.float32)
    return random((k, n), "float32"), x[:samples], x[samples:]


def _output_error(x: Array, w: Array, rounded: Any) -> float:
    return float(np.square(clgemm.gemm(x, np.asarray(rounded) - w)).sum())


def _on_the_host() -> None:
    w = random((2048, 4096), "float32")
    rows: list[list[object]] = [["Format", "Method", "ms", "Copies"]]
    for name, method in [("q4_0", "minmax"), ("nvfp4", "minmax"), ("q4_0", "mse"), ("nvfp4", "mse")]:
        ours, copy = _milliseconds(functools.partial(quantize, w, format=name, axis=0, method=method), w.copy)
        rows.append([name, method, f"{ours:.1f}", f"{ours / copy:.1f}"])
    print_table("Rounding 2048 by 4096 weights on the host", rows)
    try:
        encode = ctypes.CDLL("libggml-base.so").ggml_quantize_chunk
    except OSError:
        return
    encode.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    cores, room = len(os.sched_getaffinity(0)), np.empty_like(w)

    def theirs(kind: int) -> None:
        parts = zip(np.array_split(w, cores), np.array_split(room, cores), strict=True)
        with ThreadPoolExecutor(cores) as pool:
            for src, dst in parts:
                pool.submit(encode, kind, src.ctypes.data, dst.ctypes.data, 0, *src.shape, None)

    rows = [["Format", "ms", "llama.cpp's", "Ratio"]]
    for name, kind in GGML_TYPES.items():
        ours, peer = _milliseconds(
            functools.partial(quantize, w, format=name, axis=1), functools.partial(theirs, kind)
        )
        rows.append([name, f"{ours:.0f}", f"{peer:.0f}", f"{peer / ours:.1f}"])
    print_table("The same weights in llama.cpp's types, on as many threads", rows)


def _llm_compressors_gptq() -> Any:
    """Only its GPTQ files are wanted. The packages above them import much else."""
    root = importlib.util.find_spec("llmcompressor").submodule_search_locations[0]
    for name in ("", ".modifiers", ".modifiers.gptq"):
        sys.modules["llmcompressor" + name] = package = types.ModuleType("llmcompressor" + name)
        package.__path__ = [root + name.replace(".", "/")]
    return importlib.import_module("llmcompressor.modifiers.gptq.gptq_quantize").quantize_weight


def _beside_llm_compressor(quantize_weight: Any, k: int, n: int, samples: int) -> list[object]:
    import torch
    from compressed_tensors.quantization import QuantizationArgs

    w, x, unseen = _layer(k, n, samples)
    their_w, their_x = (torch.from_numpy(a.copy()).to("cuda" if on_gpu() else "cpu") for a in (w.T, x))
    groups, our_w, our_x = their_w.reshape(n, -1, 128), clgemm.to_device(w), clgemm.to_device(x)
    arguments = QuantizationArgs(
        num_bits=4, strategy="group", group_size=128, symmetric=True, actorder="weight"
    )

    def their_rounding() -> Any:
        return (groups / (groups.abs().amax(-1, True) / 7.5)).round_().clamp_(-8, 7).to(torch.int8)

    def their_gptq() -> Any:
        scale, hessian = groups.abs().amax(-1)[None] / 7.5, (their_x.T @ their_x)[None]
        zeros = torch.zeros_like(scale, dtype=torch.int8)
        return quantize_weight(their_w[None].clone(), hessian, scale, zeros, None, arguments)[0][0]

    rounding = functools.partial(quantize, our_w, **INT4)
    gptq = functools.partial(rounding, method="gptq", inputs=our_x)
    times = _milliseconds(
        rounding,
        their_rounding,
        gptq,
        their_gptq,
        wait=lambda: (clgemm.synchronize(), on_gpu() and torch.cuda.synchronize()),
    )
    share = _output_error(unseen, w, gptq().dequantize()) / _output_error(unseen, w, their_gptq().T.cpu())
    return [f"{k}, {n}, {samples}", *(f"{time:.2f}" for time in times), f"{share:.2f}"]


def _each_method(k: int, n: int, samples: int) -> None:
    w, x, unseen = _layer(k, n, samples)
    resident, statistics = clgemm.to_device(w), Statistics(k)
    statistics.add(x)
    adding = _milliseconds(functools.partial(Statistics(k).add, clgemm.to_device(x)))[0]
    rows: list[list[object]] = [["Scheme", "Method", "ms", "Output error, of plain rounding's"]]
    for name, options in SCHEMES.items():
        plain = _output_error(unseen, w, quantize(w, **options).dequantize())
        for method in ("gptq", "awq", "smoothquant"):
            run = functools.partial(quantize, resident, method=method, inputs=statistics, **options)
            share = _output_error(unseen, w, run().dequantize()) / plain
            # SmoothQuant gives up some of the weights' accuracy for the activations'.
            require_within(share, 4 if method == "smoothquant" else 1, method)
            rows.append([name, method, f"{_milliseconds(run)[0]:.1f}", f"{share:.2f}"])
    print_table(f"A resident {k} by {n} layer, whose {samples} samples take {adding:.1f} ms to add", rows)


def methods() -> None:
    shapes = [(4096, 14336, 16384), (5632, 2048, 8192)] if on_gpu() else [(2048, 2048, 4096)]
    _each_method(*shapes[0])
    if importlib.util.find_spec("llmcompressor") and (compares_with_torch() or not on_gpu()):
        peer = _llm_compressors_gptq()
        header = [
            "K, N, samples",
            "Rounding, ms",
            "Eager PyTorch's",
            "GPTQ",
            "llm-compressor's",
            "Output error, of its",
        ]
        print_table(
            "4 bits in groups of 128", [header, *(_beside_llm_compressor(peer, *shape) for shape in shapes)]
        )
    _on_the_host()
