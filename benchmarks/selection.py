"""Top-k beside torch.topk in a CUDA graph on a GPU, resident, and beside numpy.argpartition on a CPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import resident
from comparison import Contenders, SpeedUp, compare
from method import Contender, compares_with_torch, copies, race
from operands import Array
from report import print_header, print_row, print_table

import clgemm

GPU_SHAPES = [
    (1, 2**24, 100),
    (1, 2**26, 1024),
    (64, 128256, 50),
    (4096, 1000, 5),
    (1024, 65536, 10),
    (1, 2**20, 2**19),
]
CPU_SHAPES = [(1, 2**24, 100), (64, 128256, 50), (4096, 1000, 5)]

DISTRIBUTIONS: dict[str, Callable[[Array], Array]] = {
    "sorted": np.sort,
    "reversed": lambda x: -np.sort(x),
    "constant": np.ones_like,
    "few values": np.sign,
    "NaN": lambda x: np.full_like(x, np.nan),
    "-inf": lambda x: np.full_like(x, -np.inf),
    "consecutive": lambda x: (
        (np.arange(x.size) * 7919 % x.size + 0x3F800000).astype("i4").view("f4").reshape(x.shape)
    ),
}


class _Case(NamedTuple):
    rows: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.rows}, {self.n}, {self.k}"


def normal(rows: int, n: int) -> Array:
    """Unlike the operands of products, these do not repeat, since ties change the work."""
    x = np.empty((rows, n), np.float32)

    def fill(seed: int, part: Array) -> None:
        np.random.default_rng(seed).standard_normal(dtype=np.float32, out=part)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(16), np.array_split(x.reshape(-1), 16)))
    return x


def _ours(x: Array, k: int) -> Contender:
    return resident.topk(x, k, clgemm.to_device if compares_with_torch() else np.copy)


def _peer(x: Array, k: int) -> Contender:
    if not compares_with_torch():
        return Contender(np.argpartition, [(x.copy(), -k) for _ in copies(x.nbytes)])
    import torch
    from cuda_graph import Graph, tensors

    graph = Graph(lambda x: torch.topk(x, k).values, [(copy,) for copy in tensors(x, len(copies(x.nbytes)))])
    np.testing.assert_array_equal(graph.result()[:, 0], x.max(axis=1))
    return graph


def _cases() -> list[_Case]:
    return [_Case(*sizes) for sizes in (GPU_SHAPES if compares_with_torch() else CPU_SHAPES)]


def topk() -> None:
    peer = "torch.topk" if compares_with_torch() else "argpartition"

    def contenders(case: _Case) -> Contenders:
        x = normal(case.rows, case.n)
        return {"clgemm": _ours(x, case.k), peer: _peer(x, case.k)}

    compare("Top-k of float32: rows, n, k", _cases(), contenders, [SpeedUp("clgemm", [peer])])


def _slowdowns(case: _Case) -> list[str]:
    x = normal(case.rows, case.n)
    with ThreadPoolExecutor() as pool:
        others = dict(zip(DISTRIBUTIONS, pool.map(lambda make: make(x), DISTRIBUTIONS.values()), strict=True))
    timings = race({name: _ours(data, case.k) for name, data in {"random": x, **others}.items()}, 3)
    ratios = [f"{timings[name].seconds / timings['random'].seconds:.1f}" for name in DISTRIBUTIONS]
    return [*ratios, f"{clgemm.TopK(x, case.k).workspace_bytes / x.nbytes:.1%}"]


def topk_data() -> None:
    columns = ["Rows, n, k", *DISTRIBUTIONS, "Workspace over input"]
    print_header("Top-k's time for other data, over that for random data", columns)
    for case in _cases():
        print_row([case, *_slowdowns(case)])
    lengths = {f"2^{bits}": _ours(normal(1, 2**bits), 100) for bits in (22, 24, 26, 28)}
    print_table("Top 100 of one row, by its length", [list(lengths), list(race(lengths, 3).values())])
