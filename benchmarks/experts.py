"""Stacks of 4-bit experts, beside the grouped GEMMs of an NVIDIA GPU, or llama.cpp's on a CPU."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import NamedTuple

import ggml
import numpy as np
import workers
from comparison import Contenders, SpeedUp, compare
from method import Contender, copies
from operands import TOLERANCES, Array, Shape, random, require_within
from peers import open_ggml

import clgemm
from clgemm import quant
from clgemm.quant._checkpoints import _gguf_blocks


class Stack(NamedTuple):
    name: str
    experts: int
    chosen: int
    """By each token."""
    n: int
    k: int


STACKS = {
    (stack.n, stack.k): stack
    for stack in [
        Stack("DeepSeek-V2-Lite, up", 64, 6, 1408, 2048),
        Stack("Qwen3-30B-A3B, gate and up", 128, 8, 1536, 2048),
        Stack("Qwen3-30B-A3B, down", 128, 8, 2048, 768),
        Stack("Mixtral 8x7B, up", 8, 2, 14336, 4096),
        Stack("Mixtral 8x7B, down", 8, 2, 4096, 14336),
    ]
}
TOKENS = (1, 8, 32, 256, 1024)
TOKENS_ON_A_CPU = (1, 4, 32, 256)
FEW_COLUMNS = 64
TITLE = f"The experts of {'; '.join(stack.name for stack in STACKS.values())}, by tokens, N and K"


def few_columns(stack: Stack) -> Array:
    """Quantizing a whole stack would take longer than timing it, so each expert repeats its own of these."""
    return random((stack.experts, stack.k, FEW_COLUMNS), "float32", seed=1)


def routings(stack: Stack, tokens: int, is_skewed: bool = False) -> list[Array]:
    """Enough that going round them empties the cache. Skewed tokens all choose the same experts."""
    count = max(len(copies(tokens * stack.chosen * stack.k * stack.n / 2)), 2)
    scores = np.random.default_rng(0).random((count, 1 if is_skewed else tokens, stack.experts))
    return [np.resize(ids, (tokens, stack.chosen)) for ids in scores.argsort()[..., : stack.chosen]]


def check(result: Array, x: Array, ids: Array, columns: Array, tolerance: float, who: str) -> None:
    """Of the last token."""
    expected = x[-1].astype(np.float32) @ columns[ids[-1]]
    found = result.reshape(*ids.shape, -1)[-1, :, -FEW_COLUMNS:].astype(np.float32)
    require_within(float(np.linalg.norm(found - expected) / np.linalg.norm(expected)), tolerance, who)


def _ours(n: int, k: int, rows: Sequence[int], is_skewed: bool = False) -> dict[int, Callable[[], Contender]]:
    stack, scheme = STACKS[n, k], {"bits": 4, "symmetric": True, "block": 128, "scale_dtype": "bfloat16"}
    few = quant.quantize(clgemm.to_device(few_columns(stack)), axis=1, **scheme)
    w, columns = few[:, :, np.arange(n) % FEW_COLUMNS], np.asarray(few.dequantize())

    def compiled(tokens: int) -> Callable[[], Contender]:
        x, all_ids = random((tokens, k), "bfloat16"), routings(stack, tokens, is_skewed)
        resident = clgemm.to_device(x)
        contender = Contender(
            lambda x, ids: quant.linear(x, w, experts=ids),
            [(resident, clgemm.to_device(ids)) for ids in all_ids],
        )
        check(np.asarray(contender.result()), x, all_ids[0], columns, TOLERANCES["bfloat16"], "clgemm")
        return lambda: contender

    return {tokens: compiled(tokens) for tokens in rows}


def experts() -> None:
    import expert_peers as peers

    jobs: dict[str, workers.Job] = {
        "clgemm": _ours,
        "clgemm, one routing": functools.partial(_ours, is_skewed=True),
        "PyTorch": functools.partial(peers.job, peers.grouped_mm),
    }
    if importlib.util.find_spec("vllm") and importlib.util.find_spec("humming"):
        jobs["Humming"] = functools.partial(peers.job, peers.humming)
        jobs["Marlin"] = functools.partial(peers.job, peers.marlin)
    with workers.compiled(jobs, STACKS, TOKENS) as contender:
        compare(
            TITLE,
            [Shape(tokens, n, k) for n, k in STACKS for tokens in TOKENS],
            lambda shape: {name: contender(name, shape) for name in jobs},
            [SpeedUp("clgemm", ["PyTorch"]), SpeedUp("clgemm", ["Humming", "Marlin"])],
            rounds=lambda shape: 3,
        )


def cpu_experts() -> None:
    """In q4_0, with int8 rows."""

    @functools.lru_cache(1)
    def weights(stack: Stack) -> tuple[quant.QuantizedArray, Array, Array]:
        few = quant.quantize(few_columns(stack), format="q4_0", axis=1)
        blocks = _gguf_blocks.encode(few.mT)[1].reshape(stack.experts, FEW_COLUMNS, -1)
        wide = np.arange(stack.n) % FEW_COLUMNS
        return few[:, :, wide], np.ascontiguousarray(blocks[:, wide]), few.dequantize()

    def contenders(shape: Shape) -> Contenders:
        stack, x = STACKS[shape.n, shape.k], random((shape.m, shape.k), "float32")
        (w, blocks, columns), all_ids = (
            weights(stack),
            [(ids.astype(np.int32),) for ids in routings(stack, shape.m)],
        )
        found = {"clgemm": Contender(lambda ids: quant.linear(x, w, experts=ids, quantize_x="int8"), all_ids)}
        if library := open_ggml():
            layer = ggml.Layer(library, shape.m, w.shape, "q4_0", blocks, stack.chosen)
            out = np.empty((shape.m, stack.chosen, shape.n), np.float32)
            found["llama.cpp"] = Contender(functools.partial(layer, x, out), all_ids)
        for name, contender in found.items():
            check(contender.result(), x, *all_ids[0], columns, 0.02, name)
        return found

    shapes = [Shape(tokens, n, k) for n, k in STACKS for tokens in TOKENS_ON_A_CPU]
    compare(TITLE, shapes, contenders, [SpeedUp("clgemm", ["llama.cpp"])], rounds=lambda shape: 3)
