"""The peers of a product on an NVIDIA GPU, each at its best, in a CUDA graph, and with its result checked."""

import functools
from collections.abc import Callable, Iterable

import cublaslt
import torch
import triton_int8
from cuda_graph import Graph, layouts
from method import Contender, fastest_first
from operands import TOLERANCES, Array, require_within, sampled_error
from resident import SCALE, requantized


def best(
    name: str, graphs: Iterable[Graph], error_of: Callable[[Array], float], tolerance: float
) -> dict[str, Contender | None]:
    """The fastest graph whose result is right, or None if there are no graphs."""
    errors = []
    for graph in fastest_first(graphs):
        errors.append(error_of(graph.result()))
        if errors[-1] <= tolerance:
            return {name: graph}
    require_within(min(errors, default=0), tolerance, name)
    return {name: None}


def int8(a: Array, b: Array, with_triton: bool = False) -> dict[str, Contender | None]:
    """They requantize to int8, and may round ties in their own way. Triton takes only regular shapes."""
    placed = layouts(a, b)
    check = functools.partial(sampled_error, a=a, b=b, finish=requantized), 0.01
    graphs = [cublaslt.algorithms("int8", pairs, by_columns, SCALE) for by_columns, pairs in placed.items()]
    peers = best("cuBLASLt", graphs[0] + graphs[1], *check)
    if with_triton:
        fits = a.ndim == 2 and a.shape[0] > 16 and all(side % 16 == 0 for side in b.shape)
        multiply = functools.partial(triton_int8.multiply, scale=SCALE)
        peers |= best("Triton", [Graph(multiply, placed[True])] if fits else [], *check)
    return peers


def floats(a: Array, b: Array, tf32: bool = False) -> dict[str, Contender | None]:
    """FP8 is summed the fast way, and gives bfloat16. A peer may add up a split K in the result's type."""
    arithmetic, placed = "tf32" if tf32 else a.dtype.name, layouts(a, b)
    check = functools.partial(sampled_error, a=a, b=b), 4 * TOLERANCES[arithmetic]
    graphs = [cublaslt.algorithms(arithmetic, pairs, by_columns) for by_columns, pairs in placed.items()]
    peers = best("cuBLASLt", graphs[0] + graphs[1], *check)
    if a.itemsize > 1:
        torch.backends.cuda.matmul.allow_tf32 = tf32
        peers |= best("PyTorch", [Graph(torch.matmul, pairs) for pairs in placed.values()], *check)
    return peers


def through_float16(a: Array, b: Array) -> dict[str, Contender | None]:
    """FP8 summed in float32: PyTorch converts both operands on each call, and cuBLAS multiplies them."""
    graphs = [Graph(lambda a, b: a.half() @ b.half(), pairs) for pairs in layouts(a, b).values()]
    return best(
        "through float16", graphs, functools.partial(sampled_error, a=a, b=b), 4 * TOLERANCES["float16"]
    )
