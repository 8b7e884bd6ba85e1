"""The peers of a quantized layer on an NVIDIA GPU: dedicated kernels, and cuBLAS on unquantized weights.

Each is optional. They were run with PyTorch 2.11 for CUDA 13.0, after

    pip install --no-deps humming-kernels==0.1.22 gemlite==0.6.0.post2 vllm==0.26.0

Of vLLM, only the library of kernels is loaded, so its dependencies are not needed. A peer that takes 8-bit
activations quantizes them in the timed call, with a scale for each row.
"""

import functools
import importlib.util
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cublaslt
import gpu_peers
import torch
import triton
import triton.language as tl
from cuda_graph import Graph, tensors
from method import Contender, copies
from operands import random, sampled_error
from report import surviving_failure
from resident import few_columns
from torch import Tensor

GROUP = 128
FP8 = torch.float8_e4m3fn
# The identifiers of vLLM's ScalarType, whose fields are packed into an integer.
UINT4_BIASED_BY_8 = 4 << 8 | 8 << 17 | 1 << 50
E2M1 = 2 | 1 << 8 | 1 << 16 | 1 << 49


class Layer(NamedTuple):
    copies: list[tuple[Any, ...]]
    columns: Tensor
    """The dequantized columns that the weights repeat."""
    calls: Sequence[Callable[..., Tensor]]
    """Ways to multiply x and a copy's parts. The fastest that is right is timed."""
    tolerance: float = 0.01
    dtype: str = "float16"
    more_graphs: Callable[[Tensor], list[Graph]] = lambda x: []
    """Further ways, which depend on the shape of x."""


def job(
    peer: Callable[..., Layer], n: int, k: int, rows: Sequence[int], **options: Any
) -> dict[int, Callable[[], Contender]]:
    """With `peer` and `options` bound, this is a job for workers.py."""
    layer = peer(n, k, rows, **options)
    columns = layer.columns.float().cpu().numpy()

    def compiled(m: int) -> Callable[[], Contender]:
        x, working = random((m, k), layer.dtype), []
        (on_gpu,) = tensors(x, 1)
        for call in layer.calls:
            with surviving_failure(f"one of {peer.__name__}'s kernels: {m}, {n}, {k}"):
                call(on_gpu, *layer.copies[0])
                working.append(call)
        if not working:
            raise RuntimeError(f"{peer.__name__} has no kernel that runs")
        torch.cuda.synchronize()

        @functools.cache
        def fastest() -> Contender:
            torch.cuda.empty_cache()
            graphs = [Graph(call, [(on_gpu, *parts) for parts in layer.copies]) for call in working]
            graphs += layer.more_graphs(on_gpu)
            error_of = functools.partial(sampled_error, a=x, b=columns)
            return gpu_peers.best(peer.__name__, graphs, error_of, layer.tolerance)[peer.__name__]

        return fastest

    return {m: compiled(m) for m in rows}


def _cloned(*parts: Tensor) -> list[tuple[Tensor, ...]]:
    return [tuple(part.clone() for part in parts) for _ in copies(sum(part.nbytes for part in parts))]


def _few_columns(k: int) -> Tensor:
    return torch.from_numpy(few_columns(k)).cuda()


def _widened(few: Tensor, n: int) -> Tensor:
    return few.repeat(1, -(-n // few.shape[1]))[:, :n].contiguous()


def _peaks(w: Tensor, group: int) -> Tensor:
    return w.abs().unflatten(0, (-1, group)).amax(1)


def _int4(w: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    """Symmetric codes, biased by 8, and the weights that they stand for."""
    steps = scales.float().repeat_interleave(GROUP, 0)
    levels = (w / steps).round().clamp(-8, 7)
    return (levels + 8).to(torch.uint8), levels * steps


def _per_column(n: int, k: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """8-bit values as (N, K), their scales as (1, N), and the dequantized columns."""
    w = _few_columns(k)
    scales = _peaks(w, k) / (448 if dtype == FP8 else 127)
    levels = (w / scales).to(FP8).float() if dtype == FP8 else (w / scales).round()
    return _widened(levels, n).T.contiguous().to(dtype), _widened(scales, n), levels * scales


def _words(codes: Tensor, n: int) -> Tensor:
    """GPTQ's (K / 8, N) words of 4-bit codes, stored by columns."""
    return _widened(codes[0::2] + 16 * codes[1::2], n).T.contiguous().view(torch.int32).T


@triton.jit
def _quantize_row(x, codes, scales, k, factor, BLOCK: tl.constexpr, LARGEST: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * k + columns, columns < k
    row = tl.load(x + places, mask=inside, other=0.0).to(tl.float32)
    peak = tl.max(tl.abs(row), axis=0) + 1e-20
    row *= LARGEST / peak
    if LARGEST == 127:
        row += tl.where(row < 0, -0.5, 0.5)
    tl.store(codes + places, row.to(codes.dtype.element_ty), mask=inside)
    tl.store(scales + tl.program_id(0), peak / LARGEST * factor)


def _activations(
    x: Tensor, dtype: torch.dtype, by_triton: bool, factor: float = 1.0
) -> tuple[Tensor, Tensor]:
    """x in 8 bits, and its rows' scales. Only Triton's kernel multiplies those by `factor`."""
    m, k = x.shape
    codes, scales = x.new_empty(m, k, dtype=dtype), x.new_empty(m, 1, dtype=torch.float32)
    if by_triton:
        block, largest = triton.next_power_of_2(k), 448 if dtype == FP8 else 127
        _quantize_row[(m,)](x, codes, scales, k, factor, block, largest, num_warps=min(block // 512, 16))
    elif dtype == FP8:
        vllm().dynamic_per_token_scaled_fp8_quant(codes, x, scales, None)
    else:
        vllm().dynamic_scaled_int8_quant(codes, x, scales, None)
    return codes, scales


@functools.cache
def vllm(library: str = "_C") -> Any:
    (folder,) = importlib.util.find_spec("vllm").submodule_search_locations
    torch.ops.load_library(Path(folder) / f"{library}_stable_libtorch.abi3.so")
    return getattr(torch.ops, library)


def cublas(n: int, k: int, rows: Sequence[int], dtype: str) -> Layer:
    """PyTorch's choice and each of cuBLASLt's algorithms, on both layouts of the weights."""
    columns = _few_columns(k).to(getattr(torch, dtype))
    w = _widened(columns, n)
    both = [(w.clone(), w.T.contiguous().T) for _ in copies(w.nbytes)]
    calls = [lambda x, by_rows, by_columns: x @ by_rows, lambda x, by_rows, by_columns: x @ by_columns]

    def algorithms(x: Tensor) -> list[Graph]:
        by_rows, by_columns = ([(x, w) for w in layout] for layout in zip(*both, strict=True))
        return cublaslt.algorithms(dtype, by_rows, False) + cublaslt.algorithms(dtype, by_columns, True)

    return Layer(both, columns, calls, dtype=dtype, more_graphs=algorithms)


def tinygemm(n: int, k: int, rows: Sequence[int]) -> Layer:
    """PyTorch's own W4A16 kernel."""
    w = _few_columns(k)
    scales = (_peaks(w, GROUP) / 7).bfloat16()
    codes, columns = _int4(w, scales)
    packed = torch._convert_weight_to_int4pack(_widened(16 * codes[0::2] + codes[1::2], n).T.contiguous(), 8)
    with_offsets = torch.nn.functional.pad(_widened(scales, n)[..., None], (0, 1))

    def call(x: Tensor, packed: Tensor, with_offsets: Tensor) -> Tensor:
        return torch._weight_int4pack_mm(x, packed, GROUP, with_offsets)

    return Layer(_cloned(packed, with_offsets), columns, [call], dtype="bfloat16")


def humming(
    n: int, k: int, rows: Sequence[int], weights: dict[str, Any], activations: str | None = None
) -> Layer:
    """With its own choice of kernels, and programmatic dependent launch, which it leaves off by default."""
    from humming.forward import humming_forward
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    inputs = {"dtype": activations} if activations else {}
    module = HummingLayer(n, k, dict(weights), inputs, torch_dtype=torch.float16).cuda()
    few = _few_columns(k)
    module.load_from_unquantized(_widened(few.half(), n).T.contiguous())
    columns = module.weight_schema.dequant_tensors(module.state_dict())[: few.shape[1]].T
    module.transform()
    config, parts = module.humming_config, module.state_dict()
    # Without these ranges it would compile for every number of rows.
    ranges = zip([0, *rows], rows, strict=False)
    tuning = json.dumps([[low, m, get_heuristics_config(config, m) | {"use_pdl": True}] for low, m in ranges])

    def call(x: Tensor, *copy: Tensor) -> Tensor:
        named = dict(zip(parts, copy, strict=True))
        return humming_forward(config, x, **named, tuning_config=tuning, use_pdl=True)

    return Layer(_cloned(*parts.values()), columns, [call], 0.06 if activations else 0.01)


def gemlite(n: int, k: int, rows: Sequence[int]) -> Layer:
    """W8A8. At 64 rows, the settings that it ships for the H100 are those of its split-K kernel."""
    from gemlite.helper import A8W8_int8_dynamic

    values, scales, columns = _per_column(n, k, torch.int8)
    convert = A8W8_int8_dynamic(dtype=torch.float16).from_weights
    modules = [(convert(values, scales=scales),) for values, scales in _cloned(values, scales.T)]

    def call(x: Tensor, module: Any) -> Tensor:
        return module.forward_manual(x, "GEMM_SPLITK") if len(x) == 64 else module(x)

    return Layer(modules, columns, [call], 0.02)


def _swapped(scales: Tensor, side: int, run: int = 1) -> Tensor:
    """Marlin's orders of scales: each square of runs is transposed."""
    return scales.reshape(-1, side, side, run).transpose(1, 2).reshape(scales.shape)


def _marlin(codes: Tensor, n: int, kind: int, int8_factor: float = 0, overall: Tensor | None = None) -> Any:
    """The packed weights, and the call on them and their scales. A factor asks for int8 activations."""
    k, no_order = len(codes), codes.new_empty(0, dtype=torch.int32)
    packed = vllm().gptq_marlin_repack(_words(codes, n).contiguous(), no_order, k, n, 4, bool(int8_factor))
    locks = no_order.new_zeros(1024)
    flags = {"is_k_full": True, "use_atomic_add": False, "use_fp32_reduce": True, "is_zp_float": False}

    def call(x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
        x, x_scales = _activations(x, torch.int8, True, int8_factor) if int8_factor else (x, None)
        operands = x, None, packed, None, scales, x_scales, overall, None, None, None
        return vllm().marlin_gemm(*operands, locks, kind, len(x), n, k, **flags)

    return packed, call


def marlin_parts(w: Tensor, n: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor, Any]:
    """For W4A16: the packed weights, their scales, the dequantized columns, and the call."""
    scales = (_peaks(w, GROUP) / 7).to(dtype)
    codes, columns = _int4(w, scales)
    packed, call = _marlin(codes, n, UINT4_BIASED_BY_8)
    return packed, _swapped(_widened(scales, n), 8), columns, call


def marlin(n: int, k: int, rows: Sequence[int], int8: bool = False) -> Layer:
    w = _few_columns(k)
    if not int8:
        packed, scales, columns, call = marlin_parts(w, n, torch.float16)
        return Layer(_cloned(packed, scales), columns, [call])
    scales = (_peaks(w, GROUP) / 7).half()
    codes, columns = _int4(w, scales)
    # It multiplies by the groups' scales as 12-bit integers, whose unit goes into the activations' scales.
    unit = scales.max().item() / 4096
    integers = (_widened(scales.float(), n) / unit).round().short()
    packed, call = _marlin(codes, n, UINT4_BIASED_BY_8, unit)
    return Layer(_cloned(packed, _swapped(integers, 4, 2).view(torch.float16)), columns, [call], 0.02)


def marlin_fp4(n: int, k: int, rows: Sequence[int], group: int) -> Layer:
    """nvfp4 has groups of 16. mxfp4 has groups of 32, and needs bfloat16 activations."""
    w = _few_columns(k)
    wanted = _peaks(w, group) / 6
    if group == 32:
        exponents, overall = wanted.log2().ceil(), None
        scales, stored, kind = exponents.exp2(), exponents + 127, torch.float8_e8m0fnu
    else:
        # A scale is stored 128 times larger, as float16's exponent and the top 3 bits of its fraction.
        unit = wanted.max() / 448
        small = (wanted / unit).to(FP8).float()
        scales, overall = small * unit, (128 * unit).reshape(1)
        stored, kind = (128 * small).half().view(torch.int16) >> 7, FP8
    steps, levels = scales.repeat_interleave(group, 0), w.new_tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    nearest = ((w.abs() / steps)[..., None] - levels).abs().argmin(-1)
    packed, call = _marlin((nearest + 8 * (w < 0)).to(torch.uint8), n, E2M1, overall=overall)
    stored = _swapped(_swapped(_widened(stored.to(torch.uint8), n), 8), 2).view(kind)
    columns = (levels[nearest] * steps).copysign(w)
    return Layer(_cloned(packed, stored), columns, [call], dtype="bfloat16" if group == 32 else "float16")


def machete(n: int, k: int, rows: Sequence[int]) -> Layer:
    """With each of its schedules."""
    w, half = _few_columns(k), torch.float16
    scales = (_peaks(w, GROUP) / 7).half()
    codes, columns = _int4(w, scales)
    packed = vllm().machete_prepack_B(_words(codes, n), half, UINT4_BIASED_BY_8, half)
    schedules = vllm().machete_supported_schedules(half, UINT4_BIASED_BY_8, half, None, None, None, None)

    def call(schedule: str, x: Tensor, packed: Tensor, scales: Tensor) -> Tensor:
        options = None, GROUP, None, None, schedule
        return vllm().machete_mm(x, packed, UINT4_BIASED_BY_8, None, scales, *options)

    calls = [functools.partial(call, schedule) for schedule in schedules]
    return Layer(_cloned(packed, _widened(scales, n)), columns, calls)


def cutlass(n: int, k: int, rows: Sequence[int], dtype: torch.dtype) -> Layer:
    """vLLM's W8A8 and FP8 kernels, after either way to quantize the activations."""
    values, scales, columns = _per_column(n, k, dtype)

    def call(by_triton: bool, x: Tensor, values: Tensor, scales: Tensor) -> Tensor:
        y = x.new_empty(len(x), n)
        codes, x_scales = _activations(x, dtype, by_triton)
        vllm().cutlass_scaled_mm(y, codes, values.T, x_scales, scales, None)
        return y

    calls = [functools.partial(call, by_triton) for by_triton in (False, True)]
    return Layer(_cloned(values, scales), columns, calls, 0.06 if dtype == FP8 else 0.02)


def cutlass_w4a8(n: int, k: int, rows: Sequence[int]) -> Layer:
    """vLLM's kernel, with each of its schedules. It takes FP8 activations, and decodes weights to FP8."""
    w = _few_columns(k)
    column_scales = _peaks(w, k) / (7 * 56)
    group_scales = (_peaks(w, GROUP) / 7 / column_scales).to(FP8).float()
    codes, decoded = _int4(w / column_scales, group_scales)
    packed = vllm().cutlass_encode_and_reorder_int4b(_words(codes ^ 8, n))
    tables = vllm().cutlass_pack_scale_fp8(_widened(group_scales, n).to(FP8))
    tiles = [f"{width}x{height}" for width in (128, 256) for height in (16, 32, 64, 128)]
    schedules = [*(f"{tile}_1x1x1" for tile in (*tiles, "128x256")), "128x256_2x1x1"]

    def call(schedule: str, x: Tensor, packed: Tensor, tables: Tensor, scales: Tensor) -> Tensor:
        codes, x_scales = _activations(x, FP8, True)
        return vllm().cutlass_w4a8_mm(codes, packed, tables, GROUP, scales, x_scales, None, schedule)

    calls = [functools.partial(call, schedule) for schedule in schedules]
    parts = packed, tables, _widened(column_scales, n)[0]
    return Layer(_cloned(*parts), decoded.to(FP8).float() * column_scales, calls, 0.06)
