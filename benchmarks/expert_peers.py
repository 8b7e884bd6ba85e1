"""The peers of a stack of experts, on bfloat16 rows. layer_peers.py says how to install them.

Each sorts the rows in the timed call: Humming and Marlin with vLLM's kernel for that, as vLLM has them do.
"""

import json
from collections.abc import Callable, Sequence

import layer_peers
import torch
from cuda_graph import Graph, tensors, to_numpy
from experts import FEW_COLUMNS, STACKS, Stack, check, few_columns, routings
from layer_peers import GROUP, UINT4_BIASED_BY_8, vllm
from method import Contender
from operands import random
from torch import Tensor

Layer = Callable[[Tensor, Tensor], Tensor]
"""Takes x and the ids."""

FOUR_BITS_ERROR = 0.2


def job(
    peer: Callable[[Stack, Tensor], Layer], n: int, k: int, rows: Sequence[int]
) -> dict[int, Callable[[], Contender]]:
    """With `peer` bound, this is a job for workers.py."""
    stack = STACKS[n, k]
    columns = few_columns(stack)
    layer = peer(stack, torch.from_numpy(columns).cuda())

    def compiled(tokens: int) -> Callable[[], Contender]:
        x, all_ids = random((tokens, k), "bfloat16"), routings(stack, tokens)
        (on_gpu,) = tensors(x, 1)
        arguments = [(on_gpu, torch.from_numpy(ids).int().cuda()) for ids in all_ids]
        result = layer(*arguments[0])
        if peer is grouped_mm:
            result = result[arguments[0][1].flatten().sort(stable=True).indices.argsort()]
        check(to_numpy(result), x, all_ids[0], columns, FOUR_BITS_ERROR, peer.__name__)
        return lambda: Graph(layer, arguments)

    return {tokens: compiled(tokens) for tokens in rows}


def _as_stored(stack: Stack, columns: Tensor) -> Tensor:
    return columns.bfloat16().mT.repeat(1, stack.n // FEW_COLUMNS, 1).contiguous()


def grouped_mm(stack: Stack, columns: Tensor) -> Layer:
    """On unquantized weights. It is spared putting the results back in order."""
    w, ends = (
        _as_stored(stack, columns).mT,
        torch.arange(1, stack.experts + 1, dtype=torch.int32, device="cuda"),
    )

    def layer(x: Tensor, ids: Tensor) -> Tensor:
        in_order, order = ids.flatten().sort(stable=True)
        return torch._grouped_mm(
            x[order // stack.chosen], w, torch.searchsorted(in_order, ends, out_int32=True)
        )

    return layer


def _in_blocks(ids: Tensor, experts: int, block: int) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted rows, in blocks that have one expert each; those experts; and the rows' number."""
    most = min(ids.numel() + experts * (block - 1), ids.numel() * block)
    results = ids.new_empty(most), ids.new_empty(-(-most // block)), ids.new_empty(1)
    vllm("_moe_C").moe_align_block_size(ids, experts, block, *results, None)
    return results


def humming(stack: Stack, columns: Tensor) -> Layer:
    """Its indexed GEMM, with its own choice of kernels and programmatic dependent launch."""
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    weights = {"dtype": "uint4", "group_size": GROUP}
    module = HummingLayer(
        stack.n, stack.k, weights, num_experts=stack.experts, torch_dtype=torch.bfloat16
    ).cuda()
    module.load_from_unquantized(_as_stored(stack, columns))
    module.transform()

    def layer(x: Tensor, ids: Tensor) -> Tensor:
        tuning = get_heuristics_config(module.humming_config, ids.numel(), gemm_type="indexed") | {
            "use_pdl": True
        }
        rows, experts, count = _in_blocks(ids, stack.experts, tuning["block_shape"][0])
        return module(
            x,
            sorted_ids=rows,
            expert_ids=experts,
            num_tokens_padded=count,
            top_k=stack.chosen,
            compute_config=json.dumps({"gemm_type": "indexed"}),
            tuning_config=json.dumps(tuning),
        )

    return layer


def marlin(stack: Stack, columns: Tensor) -> Layer:
    """With the height of blocks that vLLM chooses."""
    n, k = stack.n, stack.k
    parts = [layer_peers.marlin_parts(each, n, torch.bfloat16)[:2] for each in columns]
    packed, scales = (torch.stack(part) for part in zip(*parts, strict=True))
    locks, unused = packed.new_zeros(4096), columns.new_ones(1)

    def layer(x: Tensor, ids: Tensor) -> Tensor:
        block = next((rows for rows in (8, 16, 32, 48) if ids.numel() / stack.experts / rows < 0.9), 64)
        operands = x, None, packed, None, scales, None, None, None, None, None, locks
        routing = *_in_blocks(ids, stack.experts, block), unused, block, stack.chosen, False
        is_k_full, adds_atomically, reduces_in_float32, has_float_zeros = True, False, True, False
        flags = is_k_full, adds_atomically, reduces_in_float32, has_float_zeros
        return vllm("_moe_C").moe_wna16_marlin_gemm(
            *operands, *routing, UINT4_BIASED_BY_8, len(x), n, k, *flags, -1, -1, -1
        )

    return layer
