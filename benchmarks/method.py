"""How everything here is measured: interleaved, after a warm-up, on random data, with the result checked."""

import functools
import importlib.util
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import clgemm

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
    Shape(512, 3072, 768),
    Shape(3136, 64, 576),
    Shape(16, 11008, 4096),
    Shape(1, 4096, 4096),
    Shape(4097, 4095, 4099),
    Shape(512, 512, 64, (96,)),
]

RNG = np.random.default_rng(0)


def compares_with_torch() -> bool:
    return clgemm.default_device().platform == "NVIDIA CUDA" and bool(importlib.util.find_spec("torch"))


def random_shapes(largest: int, multiple: int = 1) -> list[Shape]:
    sizes = np.exp(np.random.default_rng(1).uniform(np.log(24), np.log(largest), (30, 3)))
    return [Shape(*(round(size / multiple) * multiple for size in row)) for row in sizes]


@functools.lru_cache(2)
def _stock(dtype: str) -> Array:
    if dtype.startswith("float"):
        return RNG.standard_normal(2**24 + 1, np.float32).astype(dtype)
    return RNG.integers(0, 256, 2**24 + 1, np.uint8).view(dtype)


def random(shape: Sequence[int], dtype: str) -> Array:
    """Random values. Large arrays repeat a stock of them, which takes less time to make."""
    return np.resize(_stock(dtype)[RNG.integers(2**20) :][: math.prod(shape)], shape)


def operand_sets(shape: Shape, a_dtype: str, b_dtype: str, cache_bytes: int) -> list[tuple[Array, Array]]:
    """Enough pairs of operands that going round them all empties the cache."""
    m, n, k, batches = shape
    pair_bytes = math.prod(batches) * (m + n) * k * np.dtype(a_dtype).itemsize
    count = min(-(-2 * cache_bytes // pair_bytes), 64)
    return [(random((*batches, m, k), a_dtype), random((*batches, k, n), b_dtype)) for _ in range(count)]


def sampled_error(
    result: Any, a: Array, b: Array, finish: Callable[[Array], Array] = lambda sums: sums
) -> float:
    """The relative error of some rows, the edges among them, against finish(a @ b) in float64."""
    rows = np.unique(np.linspace(0, a.shape[-2] - 1, 16).astype(int))
    expected = finish(np.matmul(a[..., rows, :], b, dtype=np.float64))
    return float(np.linalg.norm(np.asarray(result)[..., rows, :] - expected) / np.linalg.norm(expected))


TOLERANCES = {"uint8": 0, "int8": 0, "float16": 1e-3, "float32": 1e-5, "float64": 1e-13}


def require(condition: object, what: str) -> None:
    if not condition:
        raise SystemExit(f"wrong result: {what}")


@dataclass
class Contender:
    """`function` is called on each tuple of `arguments` in turn, and `wait` ends a sample."""

    function: Callable[..., Any]
    arguments: Sequence[tuple[Any, ...]]
    wait: Callable[[], Any] = clgemm.synchronize

    def __post_init__(self) -> None:
        self._turns = itertools.cycle(self.arguments)

    def first_result(self) -> Any:
        return self.function(*self.arguments[0])

    def sample(self, calls: int) -> float:
        function, start = self.function, time.perf_counter()
        for arguments in itertools.islice(self._turns, calls):
            function(*arguments)
        self.wait()
        return (time.perf_counter() - start) / calls


class Timing(NamedTuple):
    seconds: float
    spread: float
    """Half the range between the quartiles, as a share of the median."""

    def __str__(self) -> str:
        microseconds = self.seconds * 1e6
        return f"{microseconds:.{int(microseconds < 100)}f} ±{self.spread:.0%}"


def race(contenders: dict[str, Contender], rounds: int = 7) -> dict[str, Timing]:
    """Time each contender once a round.

    The pause lets spinning threads stop, and a GPU cool. Short calls on a CPU then run untimed first, until
    their own threads have woken and spread over the cores.
    """
    on_gpu = clgemm.default_device().type == "gpu"
    pause, sample_seconds = (0.01, 0.005) if on_gpu else (0.15, 0.03)
    calls = {}
    for name, contender in contenders.items():
        contender.sample(len(contender.arguments))
        calls[name] = math.ceil(sample_seconds / contender.sample(1))
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            time.sleep(pause)
            if calls[name] > 1 and not on_gpu:
                contender.sample(calls[name])
            samples[name].append(contender.sample(calls[name]))
    quartiles = {name: np.percentile(times, [25, 50, 75]) for name, times in samples.items()}
    return {
        name: Timing(median, (high - low) / 2 / median) for name, (low, median, high) in quartiles.items()
    }


def geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(list(values)))))


Results = dict[str, dict[str, Timing]]
"""For each case, the timing of each contender that took it."""


def speed_ups(results: Results, ours: str, peer: str) -> dict[str, float]:
    return {
        case: row[peer].seconds / row[ours].seconds
        for case, row in results.items()
        if {ours, peer} <= row.keys()
    }


def print_table(title: str, rows: Sequence[Sequence[object]]) -> None:
    print(f"\n### {title}\n")
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_results(title: str, results: Results, pairs: Sequence[tuple[str, str]]) -> None:
    """Print times in microseconds, then the speed-up of the first of each pair over the second."""
    names = list(dict.fromkeys(name for row in results.values() for name in row))
    ratios = {
        f"{ours} over {peer}": found for ours, peer in pairs if (found := speed_ups(results, ours, peer))
    }
    rows: list[list[object]] = [["Case", *names, *ratios]]
    for case, row in results.items():
        cells = [f"{column[case]:.2f}" if case in column else "" for column in ratios.values()]
        rows.append([case, *(row.get(name, "") for name in names), *cells])
    if len(results) > 1:
        means = [f"**{geometric_mean(column.values()):.2f}**" for column in ratios.values()]
        rows.append(["Geometric mean", *[""] * len(names), *means])
    print_table(title, rows)
