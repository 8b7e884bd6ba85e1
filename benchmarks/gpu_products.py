"""Products on an NVIDIA GPU, beside cuBLAS through PyTorch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import peers
import torch
import triton_int8
from method import (
    RNG,
    SUITE,
    TOLERANCES,
    Array,
    Contender,
    Results,
    Shape,
    cube,
    operand_sets,
    print_results,
    print_table,
    race,
    random,
    random_shapes,
    require,
    sampled_error,
    speed_ups,
)

import clgemm

CACHE_BYTES = torch.cuda.get_device_properties(0).L2_cache_size
SCALE = 2.0**-13
Sets = Sequence[tuple[Array, Array]]


def _resident(sets: Sets, precision: str = "highest") -> list[tuple[Any, ...]]:
    return [(clgemm.to_device(a), clgemm.prepare(b, precision=precision)) for a, b in sets]


def _in_torch(function: Callable[..., Any], sets: Sets, b_by_columns: bool = True) -> Contender:
    pairs = [(torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()) for a, b in sets]
    if b_by_columns:
        pairs = [(a, b.mT.contiguous().mT) for a, b in pairs]
    return Contender(function, pairs, torch.cuda.synchronize)


def _cublas(sets: Sets) -> Contender:
    """torch.matmul, with b in whichever layout suits it better."""
    layouts = {str(by_columns): _in_torch(torch.matmul, sets, by_columns) for by_columns in (False, True)}
    timings = race(layouts, 2)
    return layouts[min(timings, key=timings.__getitem__)]


def _requantized(sums: Array) -> Array:
    return np.clip(np.rint(sums.astype(np.float32) * np.float32(SCALE)), -128, 127)


def _with_every_term(sets: Sets) -> Contender:
    """uint8 a, both zero points, a bias, and a FixedPoint per column."""
    a, b = sets[0][0].view(np.uint8), sets[0][1]
    n = b.shape[-1]
    bias, stage = (
        RNG.integers(-9999, 9999, n, np.int32),
        clgemm.FixedPoint(*clgemm.quantize_multiplier(SCALE * RNG.uniform(0.5, 2, n)), 3),
    )
    resident_bias = clgemm.to_device(bias)
    contender = Contender(
        lambda a, b: clgemm.gemmlowp(a, b, resident_bias, a_zero_point=120, b_zero_point=2, output=stage),
        _resident([(a.view(np.uint8), b) for a, b in sets]),
    )
    error = sampled_error(
        contender.first_result(),
        a - 120.0,
        b - 2.0,
        lambda sums: clgemm.requantize(sums.astype(np.int32), stage, bias),
    )
    require(error == 0, "int8 with every term")
    return contender


def _int8_contenders(shape: Shape, kernel: str | None = None) -> tuple[dict[str, Contender], Sets]:
    sets, stage = operand_sets(shape, "int8", "int8", CACHE_BYTES), clgemm.Requantize(SCALE)
    contenders = {
        "clgemm": Contender(lambda a, b: clgemm.gemmlowp(a, b, output=stage, kernel=kernel), _resident(sets))
    }
    require(sampled_error(contenders["clgemm"].first_result(), *sets[0], _requantized) == 0, f"int8 {shape}")
    if shape.m > 16 and shape.n % 8 == 0 and shape.k % 8 == 0 and not shape.batches:
        contenders["cuBLAS"] = _in_torch(torch._int_mm, sets)
    return contenders, sets


def _float_contenders(
    shape: Shape, dtype: str, precision: str, kernel: str | None = None
) -> tuple[dict[str, Contender], Sets]:
    torch.backends.cuda.matmul.allow_tf32 = precision == "fast"
    sets = operand_sets(shape, dtype, dtype, CACHE_BYTES)
    ours = Contender(
        lambda a, b: clgemm.gemm(a, b, precision=precision, kernel=kernel), _resident(sets, precision)
    )
    tolerance = TOLERANCES["float16" if precision == "fast" else dtype]
    require(sampled_error(ours.first_result(), *sets[0]) < tolerance, f"{dtype} {shape}")
    return {"clgemm": ours, "cuBLAS": _cublas(sets)}, sets


def int8() -> Results:
    results = {}
    for shape in SUITE:
        contenders, sets = _int8_contenders(shape)
        contenders["every term"] = _with_every_term(sets)
        if "cuBLAS" in contenders:
            contenders["Triton"] = _in_torch(functools.partial(triton_int8.multiply, scale=SCALE), sets)
            require(
                sampled_error(contenders["Triton"].first_result().cpu(), *sets[0], _requantized) == 0,
                "Triton",
            )
        results[str(shape)] = race(contenders)
    print_results(
        "int8, resident", results, [("clgemm", "cuBLAS"), ("every term", "cuBLAS"), ("clgemm", "Triton")]
    )
    return results


def floats() -> None:
    for dtype, precision in [("float16", "highest"), ("float32", "highest"), ("float32", "fast")]:
        results = {}
        for shape in SUITE:
            contenders, sets = _float_contenders(shape, dtype, precision)
            if (dtype, precision) == ("float32", "highest"):
                contenders |= peers.clblast(shape, sets)
            results[str(shape)] = race(contenders)
        print_results(
            f'{dtype}, "{precision}", resident', results, [("clgemm", "cuBLAS"), ("clgemm", "CLBlast")]
        )


def high() -> None:
    contenders, sets = _float_contenders(cube(4096), "float32", "high")
    print_results(
        'float32, "high", against cuBLAS float32', {"4096³": race(contenders)}, [("clgemm", "cuBLAS")]
    )
    products = {f'"{level}"': clgemm.gemm(*sets[0], precision=level) for level in ("highest", "high", "fast")}
    products["cuBLAS float32"] = contenders["cuBLAS"].first_result().cpu()
    errors = [f"{sampled_error(product, *sets[0]):.1e}" for product in products.values()]
    print_table("Relative error at 4096³", [list(products), errors])


def mma() -> None:
    results = {
        "int8": race(_int8_contenders(cube(4096), "mma_128x128")[0]),
        "float16": race(_float_contenders(cube(4096), "float16", "highest", "mma_128x128")[0]),
    }
    print_results("The mma.sync kernel, forced, at 4096³", results, [("clgemm", "cuBLAS")])


def few_rows() -> None:
    source = torch.randn(2**28, device="cuda")
    copy = Contender(torch.empty_like(source).copy_, [(source,)], torch.cuda.synchronize)
    bandwidth = 2 * source.nbytes / race({"copy": copy})["copy"].seconds
    rows: list[list[object]] = [["Case", "Weights, MB", "µs", "TB/s", "Share"]]
    for shape in [Shape(1, 8192, 8192), Shape(16, 8192, 8192), Shape(16, 28672, 8192)]:
        for dtype in ("int8", "float16"):
            contenders, sets = (
                _int8_contenders(shape) if dtype == "int8" else _float_contenders(shape, dtype, "highest")
            )
            timing, size = race(contenders)["clgemm"], sets[0][1].nbytes
            rate = size / timing.seconds
            rows.append(
                [
                    f"{dtype} {shape}",
                    round(size / 1e6),
                    timing,
                    f"{rate / 1e12:.2f}",
                    f"{rate / bandwidth:.0%}",
                ]
            )
    print_table(f"Few rows, against a copy's {bandwidth / 1e12:.2f} TB/s", rows)


def calls() -> None:
    torch.backends.cuda.matmul.allow_tf32 = False
    sets = [(random((4096, 4096), "float32"), random((4096, 4096), "float32"))]
    require(sampled_error(clgemm.gemm(*sets[0]), *sets[0]) < TOLERANCES["float32"], "the round trip")
    round_trip = Contender(
        lambda a, b: (torch.from_numpy(a).cuda() @ torch.from_numpy(b).cuda()).cpu().numpy(), sets
    )
    small = [(random((64, 64), "float16"), random((64, 64), "float16"))]
    results = {
        "NumPy in and out, float32 4096³": race(
            {"clgemm": Contender(clgemm.gemm, sets), "PyTorch": round_trip}
        ),
        "Resident and queued, float16 64³": race(
            {"clgemm": Contender(clgemm.gemm, _resident(small)), "PyTorch": _cublas(small)}
        ),
    }
    print_results("Whole calls", results, [("clgemm", "PyTorch")])


def cliffs() -> None:
    rows: list[list[object]] = [["", "Lowest", "at", "Median", "Highest"]]
    for dtype in ("int8", "float16", "float32"):
        results = {}
        for shape in random_shapes(12000, multiple=8):
            contenders, _ = (
                _int8_contenders(shape) if dtype == "int8" else _float_contenders(shape, dtype, "highest")
            )
            results[str(shape)] = race(contenders)
        ratios = speed_ups(results, "clgemm", "cuBLAS")
        low, median, highest = (
            f"{ratio:.2f}" for ratio in np.percentile(list(ratios.values()), [0, 50, 100])
        )
        rows.append([dtype, low, min(ratios, key=ratios.__getitem__), median, highest])
    print_table("Speed-up over cuBLAS on 30 random shapes", rows)
