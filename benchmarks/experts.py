"""Stacks of 4-bit experts, beside PyTorch's grouped GEMM on an NVIDIA GPU."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from comparison import Contenders, SpeedUp, compare
from method import Contender, copies
from operands import TOLERANCES, Array, random, require_within

import clgemm
from clgemm import quant


class Case(NamedTuple):
    model: str
    experts: int
    chosen: int
    """By each token."""
    k: int
    n: int
    tokens: int = 0
    is_skewed: bool = False
    """Every token then chooses the same experts."""

    def __str__(self) -> str:
        return f"{self.model}, {self.tokens} tokens{', one routing' * self.is_skewed}"


LAYERS = [
    Case("DeepSeek-V2-Lite up", 64, 6, 2048, 1408),
    Case("Qwen3-30B-A3B gate and up", 128, 8, 2048, 1536),
    Case("Qwen3-30B-A3B down", 128, 8, 768, 2048),
    Case("Mixtral 8x7B up", 8, 2, 4096, 14336),
    Case("Mixtral 8x7B down", 8, 2, 14336, 4096),
]
TOKENS = (1, 8, 32, 256, 1024)
FEW_COLUMNS = 64
"""That each expert repeats."""


def routings(case: Case) -> list[Array]:
    """Enough that going round them empties the cache, as far as the stack is larger than that."""
    rng, count = np.random.default_rng(0), len(copies(case.tokens * case.chosen * case.k * case.n / 2))
    scores = rng.random((max(count, 2), 1 if case.is_skewed else case.tokens, case.experts))
    return [
        np.broadcast_to(ids, (case.tokens, case.chosen)).copy()
        for ids in scores.argsort()[..., : case.chosen]
    ]


@functools.lru_cache(1)
def _stack(experts: int, k: int, n: int) -> tuple[quant.QuantizedArray, Array]:
    few = quant.quantize(
        clgemm.to_device(random((experts, k, FEW_COLUMNS), "float32")),
        bits=4,
        symmetric=True,
        axis=1,
        block=128,
        scale_dtype="float16",
    )
    return few[:, :, np.arange(n) % FEW_COLUMNS], np.asarray(few.dequantize())


def _checked(contender: Contender, x: Array, ids: Array, columns: Array) -> Contender:
    """The contender's first or last call took these ids."""
    expected = x[-1].astype(np.float32) @ columns[ids[-1]]
    found = np.asarray(contender.result())[-1, :, -FEW_COLUMNS:].astype(np.float32)
    require_within(
        float(np.linalg.norm(found - expected) / np.linalg.norm(expected)), TOLERANCES[x.dtype.name]
    )
    return contender


def ours(case: Case, **options: Any) -> Contender:
    (w, columns), all_ids = _stack(case.experts, case.k, case.n), routings(case)
    x = random((case.tokens, case.k), "bfloat16")
    layer: Callable[..., Any] = lambda x, ids: quant.linear(x, w, experts=ids, **options)  # noqa: E731
    resident = clgemm.to_device(x)
    return _checked(
        Contender(layer, [(resident, clgemm.to_device(ids)) for ids in all_ids]), x, all_ids[0], columns
    )


def _grouped_mm(case: Case) -> Contender:
    """It sorts and gathers the rows, and is spared putting the results back in order."""
    import torch
    from cuda_graph import Graph

    x = torch.randn(case.tokens, case.k, dtype=torch.bfloat16, device="cuda")
    w = torch.randn(case.experts, case.n, case.k, dtype=torch.bfloat16, device="cuda").mT
    ends = torch.arange(1, case.experts + 1, device="cuda")

    def layer(ids: torch.Tensor) -> torch.Tensor:
        in_order, order = ids.flatten().sort()
        return torch._grouped_mm(
            x[order // case.chosen], w, torch.searchsorted(in_order, ends, out_int32=True)
        )

    return Graph(layer, [(torch.from_numpy(ids).cuda(),) for ids in routings(case)])


def experts() -> None:
    def contenders(case: Case) -> Contenders:
        return {"clgemm": ours(case), "PyTorch": _grouped_mm(case)}

    cases = [
        layer._replace(tokens=tokens, is_skewed=is_skewed)
        for layer in LAYERS
        for tokens, is_skewed in [*((tokens, False) for tokens in TOKENS), (32, True), (1024, True)]
    ]
    compare("Experts", cases, contenders, [SpeedUp("clgemm", ["PyTorch"])], rounds=lambda case: 3)
