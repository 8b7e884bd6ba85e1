"""Float rows times 4-bit weights: beside our own float16 product on a GPU, and NumPy's float32 on a CPU."""

import numpy as np
from method import TOLERANCES, Contender, Shape, print_results, race, random, require, sampled_error

import clgemm
from clgemm import quant

BLOCKS = (32, 128)
ON_GPU = [Shape(1, 28672, 8192), Shape(1, 11008, 4096), *(Shape(m, 8192, 8192) for m in (1, 16, 64, 512))]
ON_CPU = [Shape(1, 11008, 4096), *(Shape(m, 4096, 4096) for m in (1, 16, 512))]


def _quantized(shape: Shape, block: int) -> quant.QuantizedArray:
    grid = (shape.k // block, shape.n)
    scale, zero_point = 0.01 + np.abs(random(grid, "float32")) / 100, random(grid, "int8") >> 4
    params = quant.QParams(scale, zero_point, bits=4, axis=0, block=block)
    return quant.QuantizedArray(random((shape.k, shape.n), "int8") >> 4, params)


def weight_only() -> None:
    on_gpu = clgemm.default_device().type == "gpu"
    dtype, peer, cache_bytes = ("float16", "float16", 50e6) if on_gpu else ("float32", "NumPy", 32e6)
    results = {}
    for shape in ON_GPU if on_gpu else ON_CPU:
        host = random((shape.m, shape.k), dtype)
        x = clgemm.to_device(host) if on_gpu else host
        floats = random((shape.k, shape.n), dtype)
        copies = range(int(2 * cache_bytes / floats.nbytes) + 1)
        contenders = {
            peer: Contender(clgemm.gemm, [(x, clgemm.prepare(floats)) for _ in copies])
            if on_gpu
            else Contender(np.matmul, [(x, floats.copy()) for _ in copies])
        }
        for block in BLOCKS:
            w = _quantized(shape, block)
            # Enough copies that going round them all empties the cache.
            copies = range(int(2 * cache_bytes / (w.values.size / 2)) + 1)
            contender = Contender(
                quant.linear, [(x, quant.QuantizedArray(w.values, w.params)) for _ in copies]
            )
            error = sampled_error(contender.first_result(), host, w.dequantize())
            require(error < TOLERANCES[dtype], f"4 bits, {shape}")
            contenders[f"blocks of {block}"] = contender
        results[str(shape)] = race(contenders)
    print_results("4-bit weights", results, [(f"blocks of {block}", peer) for block in BLOCKS])
