"""The cases of compare_builds.py, which run in a process that has imported one build of clgemm."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import resident
from method import Contender, on_gpu
from operands import Shape, cube, operands, random

import clgemm

Cases = dict[str, Callable[[], Contender]]


def _products(make: Callable[..., Contender], dtype: str, shapes: Sequence[Shape], **options: Any) -> Cases:
    return {
        f"{dtype} {shape}": lambda shape=shape: make(*operands(shape, dtype), **options) for shape in shapes
    }


def _layers(make: Callable[..., Contender], dtype: str, shapes: Sequence[Shape], **scheme: Any) -> Cases:
    def contender(shape: Shape) -> Contender:
        return make(random((shape.m, shape.k), dtype), _weights(shape.n, shape.k, **scheme))

    return {f"{dtype} {shape}": functools.partial(contender, shape) for shape in shapes}


_weights = functools.lru_cache(1)(resident.weights)


def _topk(rows: int, n: int, k: int) -> Contender:
    return resident.topk(np.random.default_rng(0).standard_normal((rows, n), np.float32), k)


def _on_host(a: Any, b: Any) -> Contender:
    return Contender(clgemm.gemm, [(a, b)])


@functools.cache
def _sections() -> dict[str, Cases]:
    if on_gpu():
        large, others = [cube(4096)], [cube(1024), Shape(4097, 4095, 4099), Shape(512, 512, 64, (96,))]
        n, k, x_dtype, topk_n = 14336, 4096, "float16", 2**24
    else:
        large, others = [cube(1024)], [Shape(513, 255, 771), Shape(128, 128, 64, (24,))]
        n, k, x_dtype, topk_n = 2048, 2048, "float32", 2**22
    few_rows = [Shape(m, n, k) for m in (1, 16)]
    layers = [Shape(m, n, k) for m in (1, 16, 64, 128, 512)]
    selections = [(1, topk_n, 100), (64, 128256, 50), (4096, 1000, 5)]
    per_column = {"symmetric": True, "axis": 1}
    sections = {
        "int8": _products(resident.int8, "int8", large + others),
        "every_term": _products(resident.every_term, "int8", large),
        "float16": _products(resident.floats, "float16", large + others),
        "float32": _products(resident.floats, "float32", large + others[:1]),
        "tf32": _products(resident.floats, "float32", large, precision="fast"),
        "high": _products(resident.floats, "float32", large, precision="high"),
        "mma": {},
        "few_rows": _products(resident.int8, "int8", few_rows)
        | _products(resident.floats, "float16", few_rows)
        | _products(resident.floats, "float32", few_rows),
        "weights4": _layers(resident.weight_only, x_dtype, layers, bits=4, axis=0, block=32),
        "weights8": _layers(resident.weight_only, x_dtype, layers, **per_column),
        "linear": _layers(resident.integer_layer, "float32", layers[::2], **per_column),
        "topk": {", ".join(map(str, sizes)): functools.partial(_topk, *sizes) for sizes in selections},
        "tiny": _products(resident.floats, "float16", [cube(64)]) | _products(_on_host, "float32", [cube(8)]),
    }
    for make, operation, dtype in [(resident.int8, "gemmlowp", "int8"), (resident.floats, "gemm", "float16")]:
        if "mma_128x128" in [kernel.name for kernel in clgemm.kernels(operation, dtype)]:
            sections["mma"] |= _products(make, dtype, large, kernel="mma_128x128")
    return sections


def describe() -> tuple[str, str, dict[str, list[str]]]:
    """Where this build lies, its device, and the cases of each section."""
    cases = {section: list(cases) for section, cases in _sections().items()}
    return clgemm.__file__, clgemm.default_device().name, cases


@functools.lru_cache(1)
def _contender(section: str, case: str) -> Contender:
    return _sections()[section][case]()


def digest(section: str, case: str) -> bytes:
    """Set the case up, and hash the bytes of its result."""
    result = _contender(section, case).result()
    parts = result if isinstance(result, tuple) else [result]
    return hashlib.sha256(b"".join(np.asarray(part).tobytes() for part in parts)).digest()


def warm_up(section: str, case: str) -> None:
    _contender(section, case).warm_up()


def take_turn(section: str, case: str) -> float:
    return _contender(section, case).take_turn()
