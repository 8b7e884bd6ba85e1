"""Index beside PyTorch's product and topk in a CUDA graph on a GPU, and beside Faiss on a CPU."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from comparison import Contenders, SpeedUp, compare
from method import Contender, compares_with_torch, on_gpu
from operands import Array, require_within
from selection import normal

import clgemm
from clgemm import quant
from clgemm.typing import Metric


class _Case(NamedTuple):
    n: int
    d: int
    queries: int
    k: int
    metric: Metric = "dot"

    def __str__(self) -> str:
        return ", ".join(map(str, self))


GPU_CASES = [
    *(_Case(1_000_000, 384, queries, 10) for queries in (1024, 64, 1)),
    *(_Case(1_000_000, 384, 1024, k) for k in (100, 1000)),
    _Case(1_000_000, 64, 1024, 10),
    *(_Case(250_000, 1536, 1024, k) for k in (10, 1000)),
    _Case(333_333, 200, 300, 25),
]
CPU_CASES = [
    *(_Case(200_000, 96, queries, 10) for queries in (512, 32, 1)),
    *(_Case(200_000, 96, 512, k) for k in (100, 1000)),
    _Case(200_000, 96, 512, 10, "l2"),
    _Case(200_000, 16, 512, 10),
    *(_Case(50_000, 768, 512, k) for k in (10, 1000)),
    _Case(77_777, 200, 300, 25),
]


def _dtype() -> str:
    return "float16" if compares_with_torch() else "float32"


@functools.lru_cache(1)
def _vectors(n: int, d: int) -> Array:
    return normal(n, d).astype(_dtype(), copy=False)


def _queries(case: _Case) -> Array:
    return np.random.default_rng(99).standard_normal((case.queries, case.d)).astype(_dtype())


def _checked(contender: Contender, x: Array, queries: Array, case: _Case, tolerance: float) -> Contender:
    """Its result is the scores, or starts with them. Those of the last query are compared with NumPy's."""
    result, query = contender.result(), queries[-1].astype(np.float32)
    found = np.asarray(result[0] if isinstance(result, tuple) else result)[-1].astype(np.float32)
    parts = (part.astype(np.float32) for part in np.array_split(x, 64))
    scores = np.concatenate([((p - query) ** 2).sum(1) if case.metric == "l2" else -p @ query for p in parts])
    best = np.sort(scores)[: case.k] * (1 if case.metric == "l2" else -1)
    require_within(float(np.abs(found - best).max() / np.abs(best).max()), tolerance)
    return contender


def _placed(queries: Array) -> Any:
    return clgemm.to_device(queries) if on_gpu() else queries


def _ours(x: Array, queries: Array, case: _Case, as_int8: bool = False) -> Contender:
    stored = quant.quantize(clgemm.to_device(x), symmetric=True, axis=0) if as_int8 else x
    contender = Contender(clgemm.Index(stored, case.metric).search, [(_placed(queries), case.k)])
    return _checked(contender, x, queries, case, 0.02 if as_int8 else 1e-5)


def _unfused(x: Array, queries: Array, case: _Case) -> Contender | None:
    if case.metric != "dot":
        return None
    packed, scores = clgemm.prepare(x.T), clgemm.empty((case.queries, case.n), x.dtype)
    contender = Contender(
        lambda q: clgemm.topk(clgemm.gemm(q, packed, out=scores), case.k), [(clgemm.to_device(queries),)]
    )
    return _checked(contender, x, queries, case, 1e-3)


def _torch(x: Array, queries: Array, case: _Case) -> Contender:
    import torch
    from cuda_graph import Graph, tensors

    torch.cuda.empty_cache()
    graph = Graph(lambda q, x: torch.topk(q @ x.T, case.k).values, [(*tensors(queries, 1), *tensors(x, 1))])
    return _checked(graph, x, queries, case, 1e-3)


def _faiss(x: Array, queries: Array, case: _Case) -> Contender | None:
    if not importlib.util.find_spec("faiss"):
        return None
    import faiss

    index = (faiss.IndexFlatL2 if case.metric == "l2" else faiss.IndexFlatIP)(case.d)
    index.add(x)
    return _checked(Contender(index.search, [(queries, case.k)]), x, queries, case, 1e-5)


def _cases() -> list[_Case]:
    return GPU_CASES if compares_with_torch() else CPU_CASES


def search() -> None:
    peer, make_peer = ("PyTorch", _torch) if compares_with_torch() else ("Faiss", _faiss)

    def contenders(case: _Case) -> Contenders:
        arguments = _vectors(case.n, case.d), _queries(case), case
        return {
            "Index": _ours(*arguments),
            "int8": _ours(*arguments, as_int8=True),
            "gemm, topk": _unfused(*arguments),
            peer: make_peer(*arguments),
        }

    speed_ups = [SpeedUp("Index", [peer]), SpeedUp("Index", ["gemm, topk"]), SpeedUp("int8", ["Index"])]
    compare(
        f"Search of {_dtype()}: n, d, queries, k, metric", _cases(), contenders, speed_ups, rounds=lambda _: 5
    )


def _rising(x: Array) -> Array:
    """For queries that start with two ones. Two terms hold the digits that float16 lacks."""
    rising, places = np.zeros_like(x), np.arange(len(x))
    rising[:, 0], rising[:, 1] = places // 512, places % 512 / 512
    return rising


def search_data() -> None:
    kinds: dict[str, Callable[[Array], Array]] = {
        "random": np.asarray,
        "rising": _rising,
        "equal": lambda x: np.broadcast_to(x[0], x.shape),
    }

    def contenders(case: _Case) -> Contenders:
        x, queries = _vectors(case.n, case.d), _queries(case)
        queries[:, :2] = 1
        return {name: _ours(make(x), queries, case) for name, make in kinds.items()}

    speed_ups = [SpeedUp("random", [name]) for name in ("rising", "equal")]
    compare("Search by its scores along the base", _cases()[:3], contenders, speed_ups, means=False)
