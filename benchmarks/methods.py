"""The cost of GPTQ, AWQ and SmoothQuant, in float32 products of the layer's size."""

import functools
from typing import Any

import numpy as np
from method import Contender, race
from operands import random, require_within
from report import print_table

import clgemm
from clgemm.quant import QuantizedArray, quantize

SIZE, SAMPLES = 4096, 2048
SCHEMES: dict[str, dict[str, Any]] = {
    "int4, blocks of 32": {"bits": 4, "axis": 0, "block": 32},
    "int8 per column": {"symmetric": True, "axis": 1},
    "nf4": {"format": "nf4", "axis": 0},
}


def methods() -> None:
    w = random((SIZE, SIZE), "float32")
    # As in a language model, the inputs are correlated and a few are outliers.
    x = clgemm.gemm(random((SAMPLES, 256), "float32", 1), random((256, SIZE), "float32", 2), alpha=1 / 16)
    x += random((SAMPLES, SIZE), "float32", 3)
    x[:, ::100] *= 20
    product = race({"gemm": Contender(clgemm.gemm, [(w, w)])}, rounds=3)["gemm"].seconds

    def output_error(quantized: QuantizedArray) -> float:
        return float(np.linalg.norm(clgemm.gemm(x[:64], quantized.dequantize() - w)))

    rows: list[list[object]] = [
        ["Scheme", "Method", "Seconds", "Products", "Output error, of plain rounding's"]
    ]
    for name, options in SCHEMES.items():
        plain = output_error(quantize(w, **options))
        for method in ("gptq", "awq", "smoothquant"):
            run = functools.partial(quantize, w, method=method, inputs=x, **options)
            # This first run also compiles the kernels.
            share = output_error(run()) / plain
            # SmoothQuant gives up some of the weights' accuracy for the activations'.
            require_within(share, 2 if method == "smoothquant" else 1, method)
            seconds = Contender(run, [()]).sample(1)
            rows.append([name, method, f"{seconds:.1f}", f"{seconds / product:.1f}", f"{share:.2f}"])
    print_table(f"A {SIZE} by {SIZE} layer with {SAMPLES} samples; a product takes {product:.2f} s", rows)
