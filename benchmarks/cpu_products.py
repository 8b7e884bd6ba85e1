"""Products with NumPy arrays in and out, beside NumPy, CLBlast and ONNX Runtime."""

import numpy as np
import peers
from method import (
    SUITE,
    TOLERANCES,
    Contender,
    Timing,
    cube,
    operand_sets,
    print_results,
    race,
    require,
    sampled_error,
)

import clgemm

CACHE_BYTES = 32 << 20
SHAPES = [shape for shape in SUITE if shape != cube(8192)]


def _race(contenders: dict[str, Contender], operations: int) -> dict[str, Timing]:
    """The largest products take seconds each, and get fewer rounds."""
    return race(contenders, 3 if operations > 1e11 else 7)


def floats() -> None:
    for dtype in ("float32", "float64"):
        results = {}
        for shape in SHAPES:
            sets = operand_sets(shape, dtype, dtype, CACHE_BYTES)
            contenders = {"clgemm": Contender(clgemm.gemm, sets), "NumPy": Contender(np.matmul, sets)}
            require(sampled_error(clgemm.gemm(*sets[0]), *sets[0]) < TOLERANCES[dtype], f"{dtype} {shape}")
            if dtype == "float32":
                halves = operand_sets(shape, "float16", "float16", CACHE_BYTES)
                require(
                    sampled_error(clgemm.gemm(*halves[0]), *halves[0]) < TOLERANCES["float16"],
                    f"float16 {shape}",
                )
                contenders |= {"float16": Contender(clgemm.gemm, halves), **peers.clblast(shape, sets)}
            results[str(shape)] = _race(contenders, shape.operations)
        print_results(dtype, results, [("clgemm", "NumPy"), ("clgemm", "CLBlast"), ("float16", "clgemm")])


def uint8() -> None:
    results = {}
    for shape in SHAPES:
        sets = operand_sets(shape, "uint8", "uint8", CACHE_BYTES)
        contenders = {
            "clgemm": Contender(clgemm.gemmlowp, [(a, clgemm.prepare(b)) for a, b in sets]),
            **peers.onnx_runtime(sets),
            "NumPy float64": Contender(np.matmul, operand_sets(shape, "float64", "float64", CACHE_BYTES)),
        }
        require(sampled_error(contenders["clgemm"].first_result(), *sets[0]) == 0, f"uint8 {shape}")
        results[str(shape)] = _race(contenders, shape.operations)
    print_results(
        "uint8, prepared weights", results, [("clgemm", "ONNX Runtime"), ("clgemm", "NumPy float64")]
    )
