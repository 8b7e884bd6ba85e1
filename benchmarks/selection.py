"""Top-k beside torch.topk on a GPU, resident, and beside numpy.argpartition on a CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
from method import RNG, Array, Contender, compares_with_torch, print_results, print_table, race, require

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
CACHE_BYTES = 50 << 20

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


def _copies(x: Array, k: int, place: Callable[[Array], Any]) -> list[tuple[Any, int]]:
    return [(place(x), k) for _ in range(-(-2 * CACHE_BYTES // x.nbytes))]


def _ours(x: Array, k: int) -> Contender:
    contender = Contender(clgemm.topk, _copies(x, k, clgemm.to_device if compares_with_torch() else np.copy))
    values, indices = (np.asarray(result)[-1] for result in contender.first_result())
    expected = np.sort(np.partition(x[-1], -k)[-k:])[::-1]
    require(
        all(np.array_equal(found, expected, equal_nan=True) for found in (values, x[-1, indices])), "topk"
    )
    return contender


def _peer(x: Array, k: int) -> tuple[str, Contender]:
    if not compares_with_torch():
        return "argpartition", Contender(lambda x, k: np.argpartition(x, -k), _copies(x, k, np.copy))
    import torch

    return "torch.topk", Contender(
        torch.topk, _copies(x, k, lambda x: torch.from_numpy(x).cuda()), torch.cuda.synchronize
    )


def topk() -> None:
    results, slowdowns = {}, [["Rows, n, k", *DISTRIBUTIONS, "Workspace over input"]]
    for rows, n, k in GPU_SHAPES if compares_with_torch() else CPU_SHAPES:
        x, case = RNG.standard_normal((rows, n), np.float32), f"{rows}, {n}, {k}"
        (peer_name, peer), on_random = _peer(x, k), _ours(x, k)
        results[case] = race({"clgemm": on_random, peer_name: peer})
        timings = race(
            {"random": on_random} | {name: _ours(make(x), k) for name, make in DISTRIBUTIONS.items()}, 3
        )
        ratios = [f"{timings[name].seconds / timings['random'].seconds:.1f}" for name in DISTRIBUTIONS]
        slowdowns.append([case, *ratios, f"{clgemm.TopK(x, k).workspace_bytes / x.nbytes:.1%}"])
    print_results("Top-k of float32: rows, n, k", results, [("clgemm", peer_name)])
    print_table("Time for other data, over that for random data", slowdowns)

    lengths = {
        f"2^{bits}": _ours(RNG.standard_normal((1, 2**bits), np.float32), 100) for bits in (22, 24, 26, 28)
    }
    print_table("Top 100 of one row, by its length", [list(lengths), list(race(lengths, 3).values())])
