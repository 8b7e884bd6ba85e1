"""matmul on complex numbers and integers, with NumPy arrays in and out, beside numpy.matmul."""

from typing import NamedTuple

import numpy as np
import peers
from comparison import Contenders, SpeedUp, compare
from method import Contender, host_copies
from operands import TOLERANCES, Array, Shape, cube, random, require_within, spaced

import clgemm


class Case(NamedTuple):
    dtype: str
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


COMPLEX_SHAPES = [
    cube(512),
    cube(1024),
    cube(2048),
    Shape(512, 3072, 768),
    Shape(16, 4096, 4096),
    Shape(1, 4096, 4096),
]
CASES = [
    *(Case("complex64", shape) for shape in COMPLEX_SHAPES),
    Case("complex128", cube(1024)),
    # NumPy takes seconds for larger ones.
    *(Case(dtype, cube(size)) for dtype in ("int32", "int64") for size in (384, 768)),
    *(Case(dtype, cube(384)) for dtype in ("int8", "int16")),
]


def _operand(rows: int, columns: int, dtype: np.dtype[np.generic], seed: int) -> Array:
    """Integers take their whole range."""
    parts = np.dtype(f"f{dtype.itemsize // 2}" if dtype.kind == "c" else "uint8")
    return random((rows, columns * dtype.itemsize // parts.itemsize), parts.name, seed).view(dtype)


def _check(result: Array, a: Array, b: Array) -> None:
    rows = spaced(len(a), 16)
    if a.dtype.kind == "c":
        expected = a[rows].astype(np.complex128) @ b
        error = np.linalg.norm(result[rows] - expected) / np.linalg.norm(expected)
        require_within(float(error), TOLERANCES[a.real.dtype.name])
    else:
        require_within(float(np.mean(result[rows] != a[rows] @ b)), 0)


def matmul() -> None:
    def contenders(case: Case) -> Contenders:
        dtype, (m, n, k, _) = np.dtype(case.dtype), case.shape
        a, b = _operand(m, k, dtype, seed=0), _operand(k, n, dtype, seed=1)
        ours = Contender(clgemm.matmul, host_copies(a, b))
        _check(ours.result(), a, b)
        return {"clgemm": ours, "NumPy": peers.numpy(a, b)}

    compare("matmul", CASES, contenders, [SpeedUp("clgemm", ["NumPy"])], means=False)
