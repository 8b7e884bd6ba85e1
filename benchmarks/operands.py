"""The shapes, random operands for them, and the check of a result."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of the small floats)
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    batches: tuple[int, ...] = ()

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k * math.prod(self.batches)

    def __str__(self) -> str:
        sizes = f"{self.m}³" if self.m == self.n == self.k else f"{self.m}, {self.n}, {self.k}"
        return "".join(f"{count} of " for count in self.batches) + sizes


def cube(size: int) -> Shape:
    return Shape(size, size, size)


SUITE = [
    cube(1024),
    cube(2048),
    cube(4096),
    cube(8192),
    Shape(2048, 14336, 4096),
    Shape(16384, 1024, 4096),
    Shape(512, 3072, 768),
    Shape(3136, 64, 576),
    Shape(16, 11008, 4096),
    Shape(1, 4096, 4096),
    Shape(4097, 4095, 4099),
    Shape(512, 512, 64, (96,)),
]


def random_shapes(largest: int, multiple: int = 1) -> list[Shape]:
    sizes = np.exp(np.random.default_rng(1).uniform(np.log(24), np.log(largest), (30, 3)))
    return [Shape(*(round(size / multiple) * multiple for size in row)) for row in sizes]


@functools.cache
def _stock(dtype: str) -> Array:
    rng, count = np.random.default_rng(0), 2**22 + 1
    if "float" in dtype:
        return rng.standard_normal(count, np.float32).astype(dtype)
    return rng.integers(0, 256, count, np.uint8).view(dtype)


def random(shape: Sequence[int], dtype: str, seed: int = 0) -> Array:
    """Random values, the same in every process. Large arrays repeat a stock, which is quicker to make."""
    return np.resize(_stock(dtype)[100_002 * seed :][: math.prod(shape)], shape)


def operands(shape: Shape, a_dtype: str, b_dtype: str | None = None) -> tuple[Array, Array]:
    m, n, k, batches = shape
    return random((*batches, m, k), a_dtype), random((*batches, k, n), b_dtype or a_dtype, seed=1)


def sampled_error(
    result: Any, a: Array, b: Array, finish: Callable[[Array], Array] = lambda sums: sums
) -> float:
    """The relative error against finish(a @ b) in float64, on a grid of places that includes the edges.

    A b that is narrower than the result stands for itself repeated.
    """
    result = np.asarray(result)
    rows, columns = spaced(result.shape[-2], 16), spaced(result.shape[-1])
    left, right = a[..., rows, :], b[..., columns % b.shape[-1]]
    expected = finish(left.astype(np.float64) @ right.astype(np.float64))
    found = result[..., rows, :][..., columns].astype(np.float64)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def spaced(size: int, count: int = 200) -> Array:
    """Indices from the first to the last. The default gives the columns that sampled_error() looks at."""
    return np.unique(np.linspace(0, size - 1, count).astype(int))


TOLERANCES = {
    "int8": 0,
    "float8_e4m3fn": 3e-2,
    "bfloat16": 4e-3,
    "float16": 1e-3,
    "tf32": 1e-3,
    "float32": 1e-5,
    "float64": 1e-13,
}
"""The largest relative error of each arithmetic. FP8's allows for the short sums of its tensor cores."""


class WrongResultError(Exception):
    pass


def require_within(error: float, tolerance: float, who: str = "clgemm") -> None:
    if not error <= tolerance:
        raise WrongResultError(f"{who} has a relative error of {error:.1e}, where {tolerance:g} is allowed")
